#include "models/diffusion/objective.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/ops/launches.h"
#include "engine/ops/randomness.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/diffusion/noise_add.h"
#include "models/diffusion/edge_programs.h"
#include "models/diffusion/launches.h"

namespace ddpm {
namespace {

constexpr double kHybridLambda = 0.001;

int values_an_image(const Tensor& batch) { return static_cast<int>(batch.count() / batch.dim(0)); }

LossSums empty_loss_sums(const Tensor& output, const NoisedBatch& batch) {
  LossSums loss;
  loss.sums =
      Tensor::empty({output.dim(0), ceil_div(values_an_image(batch.target), kernels::kLossChunk)});
  // Until the loss scale is applied, the gradient is too small for f16.
  const DType type = output.type() == DType::f16 ? DType::f32 : output.type();
  if (tracks_gradient(output)) loss.gradient = Tensor::empty(output.shape(), type);
  return loss;
}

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

// The kernel's arguments except for the addresses, for a batch of this shape.
kernels::JoinedCondition checked_condition(const TrainingImages& images, const Shape& batch,
                                           const BatchOptions& options) {
  const Tensor &second = images.condition, &numbers = images.numbers;
  const int64_t count = images.pixels.dim(0), views = std::max(images.latent_views, 1);
  DDPM_REQUIRE(
      !second || (second.rank() == 4 && !is_half(second.type()) && second.type() != DType::i32 &&
                  second.shape() == Shape{count, views * batch[1], batch[2], second.dim(3)}),
      "{} does not contain a condition for each of {}", describe(second), describe(images.pixels));
  DDPM_REQUIRE(
      !numbers || (numbers.rank() == 2 && numbers.type() == DType::f32 && numbers.dim(0) == count),
      "{} does not contain numbers for each of {}", describe(numbers), describe(images.pixels));
  return {.channels = second ? static_cast<int>(second.dim(3)) : 0,
          .columns = numbers ? static_cast<int>(numbers.dim(1)) : 0,
          .dropout = options.condition_dropout};
}

}  // namespace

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
  // One randomly sampled term, times T, estimates the whole bound.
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
      learns_variance_, batch.condition_channels());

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

NoisedBatch noise_add(const Tensor& table, const TrainingImages& images,
                      const BatchOptions& options, const TimestepSource& timesteps, bool with_x0,
                      Randomness& randomness) {
  const Tensor& pixels = images.pixels;
  DDPM_REQUIRE(pixels.rank() == 4 && !is_half(pixels.type()) && pixels.type() != DType::i32,
               "images must be u8, u16 or f32 [count, height, width, channels], not {}",
               describe(pixels));
  DDPM_REQUIRE(
      !images.labels ||
          (images.labels.type() == DType::i32 && images.labels.shape() == Shape{pixels.dim(0)}),
      "{} does not contain a label for each of {}", describe(images.labels), describe(pixels));
  DDPM_REQUIRE(
      options.shuffle ||
          (options.first_image >= 0 && options.first_image + options.batch <= pixels.dim(0)),
      "{} has no {} images from number {}", describe(pixels), options.batch, options.first_image);
  DDPM_REQUIRE(randomness, "noise cannot be drawn from an absent Randomness");

  const int views = images.latent_views, planes = std::max(2 * views, 1);
  DDPM_REQUIRE(views == 0 || (pixels.type() == DType::f32 && pixels.dim(1) % planes == 0 &&
                              views > (options.flip ? 1 : 0)),
               "{} does not contain the views of latents that this batch needs", describe(pixels));

  const Shape shape = {options.batch, pixels.dim(1) / planes, pixels.dim(2), pixels.dim(3)};
  const kernels::JoinedCondition condition = checked_condition(images, shape, options);
  NoisedBatch batch;
  batch.x_t = Tensor::empty(with_last_axis(shape, shape[3] + condition.planes()),
                            current_device()->activation_type());
  batch.t = Tensor::empty({options.batch}, DType::i32);
  batch.target = Tensor::empty(shape);
  if (images.labels) batch.labels = Tensor::empty({options.batch}, DType::i32);
  if (with_x0) batch.x0 = Tensor::empty(shape);
  const int global_batch = options.global_batch > 0 ? options.global_batch : options.batch;

  const auto& kernel = condition.planes() > 0 ? kernels::noise_add_joined
                       : views > 0            ? kernels::noise_add_latent
                                              : kernels::noise_add;
  Launch noising =
      make_launch(kernel, [=, own = randomness.take(kernels::kForwardStreams)](Operands& use) {
        const auto share_of = [&](const Tensor& stored) {
          return use.read_part(stored, stored.bytes() / pixels.dim(0) * options.batch);
        };
        kernels::JoinedCondition joined = condition;
        joined.images = share_of(images.condition);
        joined.numbers = share_of(images.numbers).as<float>();
        return kernels::NoiseAdd{
            .batch = options.batch,
            .height = static_cast<int>(shape[1]),
            .width = static_cast<int>(shape[2]),
            .channels = static_cast<int>(shape[3]),
            .pixels = use.read_part(
                pixels, std::min(planes, 2) * batch.target.count() * size_of(pixels.type())),
            .labels = use.read_part(images.labels, batch.labels.bytes()).as<int32_t>(),
            .stored_images = static_cast<uint32_t>(pixels.dim(0)),
            .shuffled_batch = static_cast<uint32_t>(options.shuffle ? global_batch : 0),
            .first_stored = static_cast<uint32_t>(options.first_image),
            .flip = options.flip,
            .label_dropout = options.label_dropout,
            .no_label = options.no_label,
            .table = use.read(table).as<kernels::ForwardRow>(),
            .timesteps = static_cast<int>(table.dim(0)),
            .given_t = use.read(timesteps.given).as<int32_t>(),
            .key = RandomnessInternals::key(use, own),
            .x_t = use.write(batch.x_t),
            .target = use.write(batch.target).as<float>(),
            .x0 = use.write(batch.x0).as<float>(),
            .t = use.write(batch.t).as<int32_t>(),
            .batch_labels = use.write(batch.labels).as<int32_t>(),
            .chances = use.read(timesteps.chances).as<uint32_t>(),
            .latent_views = views,
            .condition = joined};
      });
  noising.info.edge_programs = diffusion_edge_programs;
  submit(std::move(noising));
  return batch;
}

int64_t shuffled_image(uint64_t seed, int64_t position, int64_t stored_images) {
  return shuffled_index(seed, kernels::kOrderStream, position, stored_images);
}

Tensor denoise(const Denoiser& denoiser, const DenoiserInput& input, bool needs_variance,
               int condition_channels) {
  Tensor output = denoiser(input);
  require_real("the denoiser", output);
  const int64_t channels = input.x.dim(-1) - condition_channels;
  const Shape single = with_last_axis(input.x.shape(), channels),
              doubled = with_last_axis(single, 2 * channels);
  DDPM_REQUIRE(output.shape() == doubled || (!needs_variance && output.shape() == single),
               "the denoiser returned {}, not the shape {}", describe(output),
               describe(needs_variance ? doubled : single));
  return output;
}

LossSums eps_mse(const Tensor& output, const NoisedBatch& batch, const Tensor& weights,
                 float scale) {
  DDPM_REQUIRE(output.shape() == batch.target.shape(),
               "the denoiser returned {}, with a variance that this loss would not train",
               describe(output));
  LossSums loss = empty_loss_sums(output, batch);
  launch(kernels::eps_mse, [=](Operands& use) {
    return kernels::EpsMse{.batch = static_cast<int>(output.dim(0)),
                           .values = values_an_image(output),
                           .prediction = use.read(output),
                           .target = use.read(batch.target).as<float>(),
                           .t = use.read(batch.t).as<int32_t>(),
                           .weights = use.read(weights).as<float>(),
                           .scale = scale,
                           .sums = use.write(loss.sums).as<float>(),
                           .gradient = use.write(loss.gradient)};
  });
  return loss;
}

LossSums bound_term(const Tensor& output, const NoisedBatch& batch, const Tensor& table,
                    const kernels::BoundTerm& how) {
  LossSums loss = empty_loss_sums(output, batch);
  launch(kernels::bound_term, [=](Operands& use) {
    kernels::BoundTerm args = how;
    args.batch = static_cast<int>(output.dim(0));
    args.values = values_an_image(batch.target);
    args.channels = static_cast<int>(batch.target.dim(-1));
    args.output_channels = static_cast<int>(output.dim(-1));
    args.output = use.read(output);
    args.target = use.read(batch.target).as<float>();
    args.x0 = use.read(batch.x0).as<float>();
    args.t = use.read(batch.t).as<int32_t>();
    args.table = use.read(table).as<kernels::BoundRow>();
    args.sums = use.write(loss.sums).as<float>();
    args.gradient = use.write(loss.gradient);
    return args;
  });
  return loss;
}

}  // namespace ddpm
