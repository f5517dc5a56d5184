#include "models/diffusion/launches.h"

#include <cmath>

#include "engine/ops/launches.h"
#include "engine/ops/randomness.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/diffusion/noise_add.h"
#include "models/diffusion/edge_programs.h"

namespace ddpm {
namespace {

template <class RowAt>
Tensor table_by_timestep(const Diffusion& diffusion, RowAt row_at) {
  std::vector<decltype(row_at(0))> rows(diffusion.schedule.timesteps());
  for (int t = 0; t < std::ssize(rows); ++t) rows[t] = row_at(t);
  return upload_records(rows);
}

int values_an_image(const Tensor& batch) { return static_cast<int>(batch.count() / batch.dim(0)); }

LossSums empty_loss_sums(const Tensor& output, const NoisedBatch& batch) {
  LossSums loss;
  loss.sums =
      Tensor::empty({output.dim(0), ceil_div(values_an_image(batch.target), kernels::kLossChunk)});
  // Until the loss scale is applied, it is too small for f16.
  const DType type = output.type() == DType::f16 ? DType::f32 : output.type();
  if (tracks_gradient(output)) loss.gradient = Tensor::empty(output.shape(), type);
  return loss;
}

}  // namespace

Tensor forward_table(const Diffusion& diffusion) {
  return table_by_timestep(diffusion, [&](int t) {
    const auto [signal, noise] = diffusion.schedule.forward(t);
    const PredictionForm form = diffusion.form(t);
    return kernels::ForwardRow{static_cast<float>(signal), static_cast<float>(noise),
                               static_cast<float>(form.per_x0), static_cast<float>(form.per_noise)};
  });
}

Tensor weight_table(const Diffusion& diffusion, const std::function<double(int)>& weight_at) {
  return table_by_timestep(diffusion, [&](int t) { return static_cast<float>(weight_at(t)); });
}

Tensor bound_table(const Diffusion& diffusion, Variance variance, float square_weight) {
  return table_by_timestep(diffusion, [&](int t) {
    kernels::BoundRow row{};
    row.x0_per_output = diffusion.form(t).x0_per_m;
    row.mean_per_x0 = diffusion.schedule.posterior(t).per_x0;
    row.log_posterior_variance = std::log(diffusion.bound_variance(t, Variance::small));
    row.log_low = std::log(diffusion.bound_variance(t, variance));
    row.log_high = std::log(diffusion.schedule.beta(t));
    row.square_weight = square_weight;
    return row;
  });
}

// Each t gets the values of ln σ that are nearest to its own. Pure noise, whose own is infinite,
// gets those from half a step past the t before.
Tensor chance_table(const Diffusion& diffusion, LogNormal log_sigma) {
  const Schedule& schedule = diffusion.schedule;
  const auto at = [&](int t) { return -std::log(schedule.signal_to_noise(t)) / 2; };
  return table_by_timestep(diffusion, [&](int t) -> uint32_t {
    if (t + 1 == schedule.timesteps()) return UINT32_MAX;
    const double gap = std::isfinite(at(t + 1)) ? at(t + 1) - at(t) : t > 0 ? at(t) - at(t - 1) : 0;
    const double z = (at(t) + gap / 2 - log_sigma.mean) / log_sigma.deviation;
    return static_cast<uint32_t>(UINT32_MAX * std::erfc(-z / std::sqrt(2.0)) / 2);
  });
}

Tensor flow_time_table(const Diffusion& diffusion) {
  const Schedule& schedule = diffusion.schedule;
  if (!schedule.is_flow()) return {};
  std::vector<float> times(schedule.timesteps());
  for (int t = 0; t < schedule.timesteps(); ++t) {
    times[t] = static_cast<float>(schedule.forward(t).noise * schedule.timesteps());
  }
  return Tensor::from(times, {schedule.timesteps()});
}

Tensor time_for_network(const Tensor& times, const Tensor& t) {
  return times ? embedding(times.reshape({-1, 1}), t).reshape({-1}) : t;
}

kernels::VarianceOutput variance_output(const Diffusion& diffusion, Variance variance) {
  if (variance != Variance::learned) return kernels::VarianceOutput::none;
  DDPM_REQUIRE(diffusion.variance == Variance::learned,
               "this model has not learned a variance: use the small or the large one");
  return diffusion.direct_variance ? kernels::VarianceOutput::direct
                                   : kernels::VarianceOutput::range;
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
      "{} does not hold a label for each of {}", describe(images.labels), describe(pixels));
  DDPM_REQUIRE(
      options.shuffle ||
          (options.first_image >= 0 && options.first_image + options.batch <= pixels.dim(0)),
      "{} has no {} images from number {}", describe(pixels), options.batch, options.first_image);
  DDPM_REQUIRE(randomness, "noise cannot be drawn from an absent Randomness");

  const Shape shape = {options.batch, pixels.dim(1), pixels.dim(2), pixels.dim(3)};
  NoisedBatch batch;
  batch.x_t = Tensor::empty(shape, current_device()->activation_type());
  batch.t = Tensor::empty({options.batch}, DType::i32);
  batch.target = Tensor::empty(shape);
  if (images.labels) batch.labels = Tensor::empty({options.batch}, DType::i32);
  if (with_x0) batch.x0 = Tensor::empty(shape);
  const int global_batch = options.global_batch > 0 ? options.global_batch : options.batch;

  Launch noising = make_launch(
      kernels::noise_add, [=, own = randomness.take(kernels::kForwardStreams)](Operands& use) {
        return kernels::NoiseAdd{
            .batch = options.batch,
            .height = static_cast<int>(shape[1]),
            .width = static_cast<int>(shape[2]),
            .channels = static_cast<int>(shape[3]),
            .pixels = use.read_part(pixels, batch.x_t.count() * size_of(pixels.type())),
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
            .chances = use.read(timesteps.chances).as<uint32_t>()};
      });
  noising.info.edge_programs = diffusion_edge_programs;
  submit(std::move(noising));
  return batch;
}

int64_t shuffled_image(uint64_t seed, int64_t position, int64_t stored_images) {
  return shuffled_index(seed, kernels::kOrderStream, position, stored_images);
}

Tensor denoise(const Denoiser& denoiser, const DenoiserInput& input, bool needs_variance) {
  Tensor output = denoiser(input);
  require_real("the denoiser", output);
  const Shape doubled = with_last_axis(input.x.shape(), 2 * input.x.dim(-1));
  DDPM_REQUIRE(output.shape() == doubled || (!needs_variance && output.shape() == input.x.shape()),
               "the denoiser returned {}, not the shape {}", describe(output),
               describe(needs_variance ? doubled : input.x.shape()));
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
