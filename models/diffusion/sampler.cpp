#include "models/diffusion/sampler.h"

#include <algorithm>
#include <span>

#include "engine/autograd.h"
#include "engine/ops/randomness.h"
#include "engine/program/loop_invariants.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "models/diffusion/edge_programs.h"
#include "models/diffusion/launches.h"
#include "models/diffusion/reverse_table.h"

namespace ddpm {

struct Sampler::State {
  ImageShape shape;
  int batch;
  SamplerOptions options;
  bool guided;  // then the network's batch is doubled: labelled, then unlabelled
  ReversePath path;
  Randomness randomness;
  Tensor table, x, t, labels;
  Tensor every_t, row, known, mask;
  std::optional<Program> program, once_a_draw;
  std::vector<float> condition;

  int network_batch() const { return guided ? 2 * batch : batch; }
  Shape batch_shape(int count) const { return {count, shape.height, shape.width, shape.channels}; }

  // Of x, in which the condition lies beside the state.
  Shape joined_shape(int count) const {
    return {count, shape.height, shape.width, shape.channels + options.condition_channels};
  }

  int given_images() const { return static_cast<int>(std::ssize(options.image) / shape.values()); }

  void record_step(const Denoiser& denoiser, kernels::VarianceOutput variance) {
    const NoGrad no_grad;
    const Tensor time = path.flow_times.empty() ? t : time_for_network(every_t, row);
    const Tensor output =
        denoise(denoiser, {x, time, labels, {}, KnownTimesteps{every_t, row, time}},
                variance != kernels::VarianceOutput::none, options.condition_channels);
    const auto denoised = [this, output](Operands& use) {
      return kernels::Denoised{.batch = batch,
                               .values = static_cast<int>(shape.values()),
                               .channels = shape.channels,
                               .output_channels = static_cast<int>(output.dim(-1)),
                               .guided = guided,
                               .guidance = static_cast<float>(options.guidance),
                               .x = use.update(x).as<float>(),
                               .output = use.read(output),
                               .table = use.read_part(table, 0).as<kernels::ReverseRow>(),
                               .key = RandomnessInternals::key(use, randomness),
                               .condition_channels = options.condition_channels};
    };

    const Tensor thresholds = options.threshold_ratio > 0 ? Tensor::empty({batch}) : Tensor{};
    if (thresholds) {
      launch(kernels::find_thresholds, [=, this](Operands& use) {
        return kernels::FindThresholds{denoised(use), static_cast<float>(options.threshold_ratio),
                                       static_cast<float>(options.threshold_most),
                                       use.write(thresholds).as<float>()};
      });
    }
    const bool multistep = options.kind == SamplerKind::dpm_solver;
    const Tensor previous_x0 = multistep ? Tensor::zeros(batch_shape(batch)) : Tensor{};
    launch(options.condition_channels > 0 ? kernels::reverse_step_joined : kernels::reverse_step,
           [=, this](Operands& use) {
             return kernels::ReverseStep{
                 denoised(use),
                 variance,
                 options.clip == Clip::none ? 0 : static_cast<float>(options.clip_range),
                 use.read(thresholds).as<float>(),
                 use.update(previous_x0).as<float>(),
                 use.read(known).as<float>(),
                 use.read(mask).as<float>(),
                 static_cast<uint32_t>(given_images() > 1 ? shape.values() : 0)};
           });
    Launch next = make_launch(kernels::next_row, [this](Operands& use) {
      return kernels::NextRow{network_batch(), use.read_part(table, 0).as<kernels::ReverseRow>(),
                              RandomnessInternals::clock(use, randomness),
                              use.write(t).as<int32_t>(), use.write(row).as<int32_t>()};
    });
    next.info.edge_programs = diffusion_edge_programs;
    submit(std::move(next));
  }
};

Sampler::Sampler(const Denoiser& denoiser, const Diffusion& diffusion, ImageShape shape, int batch,
                 const SamplerOptions& options, bool with_labels)
    : state_(std::make_unique<State>(State{shape, batch, options, options.guidance != 1,
                                           reverse_path(diffusion, options),
                                           Randomness(options.seed)})) {
  State& s = *state_;
  DDPM_REQUIRE(with_labels || options.condition_channels > 0 || !s.guided,
               "guidance needs labels or a condition");
  DDPM_REQUIRE(options.image.empty() || std::ssize(options.image) == shape.values() ||
                   std::ssize(options.image) == batch * shape.values(),
               "the image has {} values, not {}", options.image.size(), shape.values());
  if (!options.mask.empty()) {
    s.mask = Tensor::from(options.mask, s.batch_shape(s.given_images()));
    s.known = Tensor::from(options.image, s.batch_shape(s.given_images()));
  }

  std::vector<kernels::ReverseRow> with_spare = s.path.rows;
  with_spare.push_back({});
  s.table = upload_records(with_spare);
  s.x = Tensor::empty(s.joined_shape(s.network_batch()));
  s.t = Tensor::zeros({s.network_batch()}, DType::i32);
  if (with_labels) s.labels = Tensor::from_ints(std::vector(s.network_batch(), options.no_label));
  const Variance variance = options.kind == SamplerKind::ddpm
                                ? options.variance.value_or(diffusion.variance)
                                : Variance::small;
  std::vector<int32_t> timesteps;
  timesteps.reserve(s.path.rows.size());
  for (const kernels::ReverseRow& row : s.path.rows) timesteps.push_back(row.t);
  s.every_t = s.path.flow_times.empty() ? Tensor::from_ints(timesteps)
                                        : Tensor::from(s.path.flow_times, {steps()});
  TensorInternals::storage(s.every_t)->is_loop_invariant = true;
  s.row = Tensor::zeros({s.network_batch()}, DType::i32);

  auto [once, step] =
      record_loop([&] { s.record_step(denoiser, variance_output(diffusion, variance)); });
  s.program = ProgramInternals::make(std::move(step));
  if (!once.empty()) s.once_a_draw = ProgramInternals::make(std::move(once));
}

Sampler::Sampler(Sampler&&) noexcept = default;
Sampler& Sampler::operator=(Sampler&&) noexcept = default;
Sampler::~Sampler() = default;

int Sampler::steps() const { return static_cast<int>(state_->path.rows.size()); }

Program& Sampler::program() { return *state_->program; }

void Sampler::set_labels(const std::vector<int32_t>& labels) {
  DDPM_REQUIRE(state_->labels && std::ssize(labels) == state_->batch,
               "this sampler takes {} labels, not {}", state_->labels ? state_->batch : 0,
               labels.size());
  state_->labels.view(0, {state_->batch}).upload(labels.data());
  if (state_->guided && !state_->options.drops_labels)
    state_->labels.view(state_->batch, {state_->batch}).upload(labels.data());
}

void Sampler::set_condition(std::vector<float> condition) {
  State& s = *state_;
  const int64_t values =
      s.shape.values() / s.shape.channels * s.options.condition_channels * s.batch;
  DDPM_REQUIRE(std::ssize(condition) == values,
               "this sampler takes a condition of {} values, not {}", values, condition.size());
  s.condition = std::move(condition);
}

void Sampler::set_image(std::vector<float> image, const std::vector<float>& mask) {
  State& s = *state_;
  DDPM_REQUIRE(image.size() == s.options.image.size() && mask.size() == s.options.mask.size(),
               "this sampler takes an image of {} values and a mask of {}, not {} and {}",
               s.options.image.size(), s.options.mask.size(), image.size(), mask.size());
  s.options.image = std::move(image);
  if (!s.mask) return;
  s.known.upload(s.options.image.data());
  s.mask.upload(mask.data());
}

std::vector<float> Sampler::starting_point(int64_t first_image) const {
  const State& s = *state_;
  const int64_t values = s.shape.values();
  std::vector<float> x(s.batch * values);
  for (int n = 0; n < s.batch; ++n) {
    const std::span<float> image = std::span(x).subspan(n * values, values);
    const auto index = static_cast<uint32_t>(first_image + n);
    Random{s.options.seed, 0, kernels::kStartStream, index}.fill_normal(image);
    if (s.options.image.empty()) continue;
    const float* given = &s.options.image[n % s.given_images() * values];
    for (int64_t i = 0; i < values; ++i) {
      image[i] = s.path.start.signal * given[i] + s.path.start.noise * image[i];
    }
  }
  return x;
}

void Sampler::restart(const std::vector<float>& start, int64_t first_image) {
  State& s = *state_;
  DDPM_REQUIRE(std::ssize(start) == s.batch * s.shape.values(),
               "a starting point of {} values does not fill {}", start.size(),
               describe(s.batch_shape(s.batch)));
  const int64_t own = s.shape.channels, more = s.options.condition_channels;
  const int64_t pixels = std::ssize(start) / own;
  std::vector<float> x(s.x.count());
  for (int64_t i = 0; i < std::ssize(x) / (own + more); ++i) {
    float* rest = std::copy_n(&start[i % pixels * own], own, &x[i * (own + more)]);
    if (!s.condition.empty() && (i < pixels || !s.options.drops_condition))
      std::copy_n(&s.condition[i % pixels * more], more, rest);
  }
  s.x.upload(x.data());
  s.t.upload(std::vector(s.network_batch(), s.path.rows[0].t).data());
  s.randomness.set_clock(0, static_cast<uint32_t>(first_image));
  s.row.upload(std::vector<int32_t>(s.network_batch()).data());
  if (s.once_a_draw) s.once_a_draw->run();
}

std::vector<float> Sampler::state() const {
  const State& s = *state_;
  std::vector<float> x = s.x.view(0, s.joined_shape(s.batch)).to_vector();
  const int64_t own = s.shape.channels, more = s.options.condition_channels;
  for (int64_t i = 0; more > 0 && i < s.batch * s.shape.values(); ++i) x[i] = x[i + i / own * more];
  x.resize(s.batch * s.shape.values());
  return x;
}

std::vector<float> Sampler::draw_from(const std::vector<float>& start, int64_t first_image,
                                      const OnStep& on_step) {
  restart(start, first_image);
  for (int step = 1; step <= steps(); ++step) {
    program().run();
    if (on_step) on_step(step);
  }
  return state();
}

std::vector<float> Sampler::draw(int64_t first_image, const OnStep& on_step) {
  return draw_from(starting_point(first_image), first_image, on_step);
}

}  // namespace ddpm
