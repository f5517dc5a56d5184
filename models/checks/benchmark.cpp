#include "models/checks/benchmark.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "engine/ops/launches.h"
#include "engine/program/planning_device.h"
#include "engine/storage.h"
#include "kernels/core/option_name.h"
#include "kernels/tuning/timer.h"
#include "models/architectures.h"
#include "models/autoencoder/coder.h"
#include "models/checks/random_images.h"
#include "models/diffusion/names.h"
#include "models/job/batch_fit.h"
#include "models/model_source.h"
#include "models/training/recipes.h"
#include "models/training/step.h"

namespace ddpm {
namespace {

// As measured there, of a copy and of a large product in bf16.
constexpr Ceilings kH200 = {4.2e12, 790e12};

// By the kernel's own clock, so that loading the libraries counts too.
double seconds_since_process_start() {
  std::ifstream stat("/proc/self/stat");
  std::string field;
  std::getline(stat, field, ')');
  for (int i = 0; i < 20; ++i) stat >> field;  // the last is the start, in ticks since boot
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec) -
         std::stod(field) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

// The model, and the parts of the recipe that its step takes.
struct BenchedModel {
  ModelSpec spec;
  TrainerOptions training;
};

// A TrainingStep, a Sampler or a decoder, behind what timing needs of each.
class Stepper {
 public:
  Stepper(const BenchedModel& benched, bool trains, int batch, const Model& model,
          ProcessGroup& group) {
    if (trains) {
      TrainerOptions options = benched.training;
      options.batch = batch * group.size();
      options.muon.except = layers_left_to_adam(model.spec().network, model.parameters());
      trainer_.emplace(model,
                       random_images(model.image_shape(), std::min(batch, 256), 0,
                                     model.spec().conditions.channels()),
                       options, group);
    } else {
      sampler_.emplace(model.denoiser(), model.diffusion(), model.image_shape(), batch,
                       model.sampler_defaults(), model.spec().takes_labels());
    }
    program().prepare();
  }

  explicit Stepper(Coder decoder) : decoder_(std::move(decoder)) {}

  Program& program() {
    return trainer_ ? trainer_->program() : sampler_ ? sampler_->program() : decoder_->program();
  }

  // A sampler has only so many steps in it.
  void make_room_for(int steps) {
    if (!sampler_) return;
    DDPM_REQUIRE(steps <= sampler_->steps(), "this model's sampler has only {} steps",
                 sampler_->steps());
    sampler_->restart(sampler_->starting_point(0));
  }

  double milliseconds_a_step(int steps) {
    make_room_for(steps);
    const auto take_steps = [&] {
      for (int i = 0; i < steps; ++i) program().run();
    };
    return milliseconds_of(*current_device(), take_steps) / steps;
  }

 private:
  std::optional<TrainingStep> trainer_;
  std::optional<Sampler> sampler_;
  std::optional<Coder> decoder_;
};

BenchedModel benchmarked_model(const BenchRequest& request, const Job& job) {
  ModelSource source = find_model(request.model, job);
  ModelSpec& spec = source.spec;
  spec.autoencoder = nullptr;  // a step does not run it
  ImageShape shape = request.size.value_or(spec.noised_shape());
  shape.channels = static_cast<int>(request.channels.value_or(spec.noised_shape().channels));
  DDPM_REQUIRE_OPTIONS(shape.height > 0, "{} does not say what size its images have: give `size`",
                       request.model);
  spec.fit_to_images(shape);
  // Ho's near-zero layers would leave most of the network multiplying zeros, which runs faster.
  spec.network.starts_near_zero = false;
  Settings settings = with_recipe({{"recipe", request.recipe.value_or("paper")}}, source);
  if (request.recipe) resolve_diffusion(settings, spec.scheduler);
  TrainerOptions training = trainer_options(settings);
  training.label_dropout = 0;
  return {spec, training};
}

PlanFigures figures_of(const Program& program, int64_t parameters, int64_t batch,
                       size_t total_bytes) {
  PlanFigures figures = {parameters,       batch, 0, 0, 0, program.arena_bytes(), total_bytes,
                         program.listing()};
  for (const LaunchInfo& launch : program.launches()) {
    figures.launches += launch.count;
    figures.flops += launch.flops;
    figures.bytes_moved += launch.bytes;
    figures.floor_milliseconds += 1e3 * std::max(launch.flops / kH200.flops_per_second,
                                                 launch.bytes / kH200.bytes_per_second);
  }
  return figures;
}

PlanFigures plan_figures(const BenchRequest& request, const BenchedModel& benched, int batch,
                         const Job& job) {
  const auto planner = std::make_shared<PlanningDevice>(current_device());
  const DeviceScope scope(planner);
  const Model model(benched.spec);
  Stepper stepper(benched, request.workload != Workload::sample, batch, model, job.group);
  return figures_of(stepper.program(), model.parameters().count(), batch, planner->peak_bytes());
}

StepTiming time_steps(const BenchRequest& request, Stepper& stepper, const Job& job) {
  stepper.milliseconds_a_step(1);
  StepTiming timing = {.first_step_seconds = seconds_since_process_start()};
  const double fitting = std::clamp(2000 / stepper.milliseconds_a_step(2), 1.0, 20.0);
  const auto steps = request.steps.value_or(job.group.maximum(std::lround(fitting)));
  std::vector<double> times(request.runs);
  for (double& time : times) time = stepper.milliseconds_a_step(steps);
  timing.milliseconds = median_of(times);
  timing.spread_milliseconds = std::ranges::max(times) - std::ranges::min(times);
  timing.peak_bytes = current_device()->peak_bytes();
  if (!request.profile) return timing;
  stepper.make_room_for(request.runs + 1);
  timing.profile = time_by_kernel(stepper.program(), request.runs);
  return timing;
}

// The one kernel that only sampling has. Its share is of the sampling step.
void add_reverse_step(Program& sampling, VariantFilter filter, std::vector<VariantTime>& times) {
  if (!filter.kernels.empty() && std::ranges::count(filter.kernels, "reverse_step") == 0) return;
  filter.kernels = {"reverse_step", "reverse_step_joined"};
  std::ranges::copy(time_variants(sampling, filter), std::back_inserter(times));
  std::ranges::stable_sort(times, std::greater{}, &VariantTime::share_of_step);
}

// The memory-bound kernels on tensors of `values` elements, with no convolution between them.
std::vector<VariantTime> time_beyond_cache(int64_t values, VariantFilter filter) {
  constexpr ImageShape kShape = {32, 32, 128};
  const int batch = static_cast<int>(values / kShape.values());
  Parameters parameters;
  const GroupNorm norm(parameters, "norm", kShape.channels, 32);
  parameters.add("bulk", {values / 4}, {Init::normal, 1});
  parameters.initialize(0);
  const Adam adam(parameters);
  const Denoiser denoiser = [&](const DenoiserInput& in) {
    return norm(cast(in.x, current_device()->activation_type()), {.silu = true});
  };

  const ImageFeed feed(random_images(kShape, batch), {}, false, false);
  Program training([&] {
    Objective(Diffusion{})(denoiser, feed.images(), {.batch = batch}, Randomness(0)).backward();
    launch_combine(parameters.gradients(), {.x = parameters.values()});  // anything but zeros
    adam.step();
  });
  filter.least_bytes = static_cast<double>(values);
  filter.with_errors = false;  // they would take several copies of each tensor on the host
  std::vector<VariantTime> times = time_variants(training, filter);
  Sampler sampler(denoiser, {}, kShape, batch, {.clip = Clip::rederive});
  sampler.restart(sampler.starting_point(0));
  add_reverse_step(sampler.program(), filter, times);
  std::erase_if(times, [](const VariantTime& time) { return time.kernel == "combine"; });
  return times;
}

KernelTimings time_kernels(const BenchRequest& request, Stepper& training, Stepper& sampling) {
  KernelTimings timings = {.in_model = time_variants(training.program(), request.filter)};
  sampling.make_room_for(5);
  add_reverse_step(sampling.program(), request.filter, timings.in_model);
  DDPM_REQUIRE_OPTIONS(
      !timings.in_model.empty(),
      "no launch has that `kernel` and `shape`: `plan` with `list` shows those of a step");
  if (!timings.in_model[0].counters.empty()) return timings;

  // Many times an H200's 60 MiB of L2, or a CPU's last cache.
  const int64_t values = request.large_millions.value_or(current_device()->is_cuda() ? 256 : 32)
                         << 20;
  timings.ceilings = {copy_bandwidth(values * sizeof(float)), product_rate()};
  const auto only_moves_memory = [](const VariantTime& time) { return time.flops == 0; };
  if (std::ranges::any_of(timings.in_model, only_moves_memory)) {
    timings.beyond_cache = time_beyond_cache(values, request.filter);
  }
  return timings;
}

BenchResult benchmark_denoiser(const BenchRequest& request, const BenchedModel& benched,
                               const Job& job) {
  const bool trains = request.workload != Workload::sample;
  const Device& device = *current_device();
  const int64_t global_batch = request.batch.value_or(benched.training.batch);
  check_batch_split({.batch = static_cast<int>(global_batch)}, job.group.size());
  const int batch = fitting_batch(global_batch / job.group.size(), 0, job, [&](int size) {
    const Stepper trial(benched, trains, size, Model(benched.spec), job.group);
  });
  BenchResult result = {device.name(), kPrecisions.of(device.precision),
                        plan_figures(request, benched, batch, job)};
  if (request.plan_only) return result;

  const Model model(benched.spec);
  model.parameters().initialize(request.seed);
  Stepper stepper(benched, trains, batch, model, job.group);
  if (request.workload != Workload::kernels) {
    result.step = time_steps(request, stepper, job);
    return result;
  }
  Stepper sampling(benched, false, batch, model, job.group);
  result.kernels = time_kernels(request, stepper, sampling);
  return result;
}

BenchResult benchmark_decoder(const BenchRequest& request, const Job& job) {
  DDPM_REQUIRE_OPTIONS(
      ("|" + preset_names() + "|").find("|" + request.model + "|") == std::string::npos,
      "decoding needs a `model` that has an autoencoder, such as stabilityai/sd-vae-ft-mse");
  const auto autoencoder = Autoencoder::open(request.model, job);
  const AutoencoderConfig& config = autoencoder->config();
  ImageShape picture = request.size.value_or(ImageShape{256, 256});
  picture.channels = config.picture_channels;
  DDPM_REQUIRE_OPTIONS(
      std::max(picture.height, picture.width) <= kLongestWholeSide &&
          picture.height % config.downscale() == 0 && picture.width % config.downscale() == 0,
      "`size` must be a multiple of {}, and at most {}", config.downscale(), kLongestWholeSide);
  const auto make = [&] {
    return Coder(autoencoder, Coder::Direction::decode, picture, request.batch.value_or(1));
  };
  BenchResult result;
  result.device = current_device()->name();
  result.precision = current_device()->precision == Precision::fp16
                         ? "fp32"
                         : kPrecisions.of(current_device()->precision);  // as in Coder
  {
    const auto planner = std::make_shared<PlanningDevice>(current_device());
    const DeviceScope scope(planner);
    Coder planned = make();
    result.plan = figures_of(planned.program(), planned.parameter_count(), planned.batch(),
                             planner->peak_bytes());
  }
  if (request.plan_only) return result;

  Coder decoder = make();
  decoder(Tensor::randn({decoder.batch() * config.latent_shape(picture).values()}, request.seed)
              .to_vector());
  Stepper stepper(std::move(decoder));
  result.step = time_steps(request, stepper, job);
  return result;
}

}  // namespace

BenchResult benchmark(const BenchRequest& request, const Job& job) {
  const bool decodes = request.workload == Workload::decode;
  const auto benched = decodes ? std::nullopt : std::optional(benchmarked_model(request, job));
  DDPM_REQUIRE(request.workload != Workload::kernels || job.group.size() == 1,
               "kernels are timed in one process");
  DDPM_REQUIRE_OPTIONS(request.workload == Workload::kernels ||
                           (request.filter.kernels.empty() && request.filter.shapes.empty()),
                       "`kernel` and `shape` belong to the workload \"kernels\"");
  DDPM_REQUIRE_OPTIONS((!decodes && request.workload != Workload::sample) || !request.recipe,
                       "`recipe` belongs to the workloads \"train\" and \"kernels\"");
  DDPM_REQUIRE_OPTIONS(!decodes || !request.channels, "an autoencoder has its own `channels`");
  const bool plans_an_h200 = request.plan_only && request.device.device != "cpu";
  if (plans_an_h200) {
    set_current_device(std::make_shared<PlanningDevice>());
    current_device()->precision =
        kPrecisions.parse(request.device.precision.value_or("bf16"), option_name("precision"));
  } else {
    start_device(request.device, job, /*starts_a_run=*/request.workload == Workload::train);
  }
  Device& device = *current_device();
  device.tuning.variants = request.device.variants;
  device.tuning.overlap = request.overlap;
  BenchResult result =
      benched ? benchmark_denoiser(request, *benched, job) : benchmark_decoder(request, job);
  // The rate of a product is that of the 16-bit types.
  if (!plans_an_h200 || !is_half(device.activation_type())) result.plan.floor_milliseconds = 0;
  return result;
}

}  // namespace ddpm
