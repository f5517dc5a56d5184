#include "models/diffusion/objective.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/ops/launches.h"
#include "kernels/core/check.h"
#include "models/diffusion/launches.h"

namespace ddpm {
namespace {

constexpr double kHybridLambda = 0.001;

// scale·Σ sums, as a scalar whose gradient the loss kernel has already written.
Tensor as_scalar_loss(const Tensor& output, const LossSums& loss, float scale) {
  const Tensor total = Tensor::empty({});
  launch_column_sums(loss.sums, 1, scale, {total}, {}, StreamId::main);
  return with_gradient(total, {output}, [output, gradient = loss.gradient](const Gradient& dy) {
    if (dy.is_one) return add_gradient(output, {cast(gradient, output.type())});
    const Tensor factor = Tensor::empty(gradient.shape(), gradient.type());
    launch_add_row(factor, {}, dy.values);
    add_gradient(output, {cast(gradient * factor, output.type())});
  });
}

}  // namespace

double loss_weight(const Diffusion& diffusion, Loss loss, int t) {
  return loss_weight(diffusion, loss, t, ObjectiveOptions());
}

double loss_weight(const Diffusion& diffusion, Loss loss, int t, const ObjectiveOptions& options) {
  // An error e in the prediction is an error of x0_per_m·e in x0, and per_x0 times that in the
  // mean.
  const double x0_weight = std::pow(diffusion.form(t).x0_per_m, 2);
  if (loss == Loss::min_snr) {
    return x0_weight * std::min(diffusion.schedule.signal_to_noise(t), options.snr_gamma);
  }
  if (loss == Loss::vlb) {  // for ε this is β² / (2σ²·α·(1 − ᾱ))
    return x0_weight * std::pow(diffusion.schedule.posterior(t).per_x0, 2) /
           (2 * diffusion.bound_variance(t, diffusion.variance));
  }
  return 1;
}

void check_loss(const Diffusion& diffusion, Loss loss) {
  check_loss(diffusion, loss, ObjectiveOptions());
}

void check_loss(const Diffusion& diffusion, Loss loss, const ObjectiveOptions& options) {
  diffusion.check();
  const bool has_bound = loss == Loss::vlb || loss == Loss::hybrid;
  DDPM_REQUIRE(!has_bound || !diffusion.schedule.is_flow(),
               "a flow has no variational bound, which the vlb and hybrid losses are made of");
  DDPM_REQUIRE(
      !has_bound || !options.log_sigma,
      "the vlb and hybrid losses estimate the bound from uniform timesteps, not log-normal ones");
  DDPM_REQUIRE(options.snr_gamma > 0, "min-SNR's gamma must be above 0, not {}", options.snr_gamma);
  if (const auto& normal = options.log_sigma) {
    DDPM_REQUIRE(
        std::isfinite(normal->mean) && normal->deviation > 0 && std::isfinite(normal->deviation),
        "ln sigma cannot have the mean {} and the deviation {}", normal->mean, normal->deviation);
  }
  const bool learned = diffusion.variance == Variance::learned;
  DDPM_REQUIRE(learned || loss != Loss::hybrid,
               "the hybrid loss trains a variance, so it needs the learned one");
  DDPM_REQUIRE(!learned || loss == Loss::hybrid || loss == Loss::vlb,
               "this loss would leave a learned variance untrained: use hybrid or vlb");
  DDPM_REQUIRE(!learned || !diffusion.direct_variance,
               "variance_type \"learned\" can be sampled but not trained: use \"learned_range\"");
}

Objective::Objective(const Diffusion& diffusion, Loss loss)
    : Objective(diffusion, loss, ObjectiveOptions()) {}

Objective::Objective(const Diffusion& diffusion, Loss loss, const ObjectiveOptions& options)
    : loss_(loss), learns_variance_(diffusion.variance == Variance::learned) {
  check_loss(diffusion, loss, options);
  forward_table_ = forward_table(diffusion);
  flow_times_ = flow_time_table(diffusion);
  if (options.log_sigma) chances_ = chance_table(diffusion, *options.log_sigma);
  if (learns_variance_) {
    loss_table_ = bound_table(diffusion, Variance::learned, loss == Loss::hybrid ? 1 : 0);
  } else if (loss != Loss::simple) {
    loss_table_ =
        weight_table(diffusion, [&](int t) { return loss_weight(diffusion, loss, t, options); });
  }
  // One term drawn at random, times T, estimates the whole bound.
  if (loss == Loss::hybrid) {
    bound_weight_ = kHybridLambda * diffusion.schedule.timesteps() / std::numbers::ln2;
  }
}

Tensor Objective::operator()(const Denoiser& denoiser, const TrainingImages& images,
                             const BatchOptions& options, Randomness randomness) const {
  const NoisedBatch batch =
      noise_add(forward_table_, images, options, TimestepSource{Tensor(), chances_},
                learns_variance_, randomness);
  const Tensor output = denoise(
      denoiser, {batch.x_t, time_for_network(flow_times_, batch.t), batch.labels, randomness},
      learns_variance_);

  const double share = options.global_batch > 0 ? 1.0 * options.batch / options.global_batch : 1;
  const auto scale = static_cast<float>(share / static_cast<double>(batch.target.count()));
  if (!learns_variance_)
    return as_scalar_loss(output, eps_mse(output, batch, loss_table_, scale), scale);
  const kernels::BoundTerm how = {.variance = kernels::VarianceOutput::range,
                                  .train_mean = loss_ == Loss::vlb,
                                  .bound_weight = bound_weight_,
                                  .scale = scale};
  return as_scalar_loss(output, bound_term(output, batch, loss_table_, how), scale);
}

}  // namespace ddpm
