#include "apps/jobs/benchmark.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "apps/common/batch_fit.h"
#include "apps/common/data_flags.h"
#include "apps/common/unet_trainee.h"
#include "apps/jobs/train.h"
#include "apps/jobs/train_recipe.h"
#include "engine/ops/launches.h"
#include "engine/program/planning_device.h"
#include "engine/storage.h"
#include "kernels/tuning/timer.h"
#include "models/diffusion/names.h"
#include "models/presets.h"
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

Dataset random_images(ImageShape shape, int64_t count) {
  std::mt19937 random(0);
  std::vector<std::byte> pixels(count * shape.values());
  for (std::byte& pixel : pixels) pixel = static_cast<std::byte>(random());
  Dataset images(shape, DType::u8, std::move(pixels));
  images.labels.resize(count);
  return images;
}

// The model, and the parts of the recipe that its step takes.
struct BenchedModel : Preset {
  TrainerOptions training = TrainerOptions();
};

// A TrainingStep or a Sampler, behind what timing needs of either.
class Stepper {
 public:
  Stepper(const BenchedModel& preset, bool trains, int batch, const Model& model,
          ProcessGroup& group) {
    if (trains) {
      TrainerOptions options = preset.training;
      options.batch = batch * group.size();
      trainer_.emplace(trainee_of(model), random_images(model.image_shape(), std::min(batch, 256)),
                       options, group);
    } else {
      sampler_.emplace(model.denoiser(), model.diffusion(), model.image_shape(), batch,
                       model.sampler_defaults(), model.spec().takes_labels());
    }
    program().prepare();
  }

  Program& program() { return trainer_ ? trainer_->program() : sampler_->program(); }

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
};

BenchedModel benchmarked_model(const BenchRequest& request, const Job& job) {
  Preset preset = describe_model(request.model, job.notice, job.on_download());
  ImageShape shape = request.size ? parse_size(*request.size) : preset.spec.unet.image_shape();
  shape.channels = static_cast<int>(request.channels.value_or(preset.spec.unet.in_channels));
  DDPM_REQUIRE(shape.height > 0, "{} does not say what size its images have: give --size",
               request.model);
  fit_to_images(preset.spec, shape);
  // Ho's near-zero layers would leave most of the network multiplying zeros, which runs faster.
  preset.spec.initialisation = Initialisation::pytorch;
  TrainOptions options;
  options.recipe = request.recipe;
  take_recipe(options, preset);
  TrainerOptions training = {.steps = preset.recipe.steps,
                             .flip = preset.recipe.flip,
                             .label_dropout = 0,
                             .learning_rate = preset.recipe.learning_rate,
                             .warmup = preset.recipe.warmup};
  set_recipe_parts(options, training);
  return {preset, training};
}

PlanFigures plan_figures(const BenchRequest& request, const BenchedModel& preset, int batch,
                         const Job& job) {
  const auto planner = std::make_shared<PlanningDevice>(current_device());
  const DeviceScope scope(planner);
  const Model model(preset.spec);
  Stepper stepper(preset, request.workload != Workload::sample, batch, model, job.group);
  const std::vector<LaunchInfo> launches = stepper.program().launches();
  PlanFigures figures = {model.parameters().count(),
                         batch,
                         0,
                         0,
                         0,
                         stepper.program().arena_bytes(),
                         planner->peak_bytes(),
                         stepper.program().listing()};
  for (const LaunchInfo& launch : launches) {
    figures.launches += launch.count;
    figures.flops += launch.flops;
    figures.bytes_moved += launch.bytes;
    figures.floor_milliseconds += 1e3 * std::max(launch.flops / kH200.flops_per_second,
                                                 launch.bytes / kH200.bytes_per_second);
  }
  return figures;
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
  filter.kernels = {"reverse_step"};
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
  DDPM_REQUIRE(
      !timings.in_model.empty(),
      "no launch has that --kernel and --shape: `ddpm bench train --plan --list` shows them");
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

}  // namespace

BenchResult benchmark(const BenchRequest& request, const Job& job) {
  const BenchedModel preset = benchmarked_model(request, job);
  const bool trains = request.workload != Workload::sample;
  DDPM_REQUIRE(request.workload != Workload::kernels || job.group.size() == 1,
               "kernels are timed in one process");
  DDPM_REQUIRE(request.workload == Workload::kernels ||
                   (request.filter.kernels.empty() && request.filter.shapes.empty()),
               "--kernel and --shape belong to `ddpm bench kernels`");
  DDPM_REQUIRE(trains || !request.recipe,
               "--recipe belongs to `ddpm bench train` and `ddpm bench kernels`");
  const bool plans_an_h200 = request.plan_only && request.device.device != "cpu";
  if (plans_an_h200) {
    set_current_device(std::make_shared<PlanningDevice>());
    current_device()->precision =
        kPrecisions.parse(request.device.precision.value_or("bf16"), "--precision");
  } else {
    start_device(request.device, job);
  }
  Device& device = *current_device();
  device.tuning.variants = request.device.variants;
  device.tuning.overlap = request.overlap;
  const int64_t global_batch = request.batch.value_or(preset.recipe.batch);
  check_batch_split({.batch = static_cast<int>(global_batch)}, job.group.size(), kFlagNames);
  const int batch = fitting_batch(global_batch / job.group.size(), 0, job, [&](int size) {
    const Stepper trial(preset, trains, size, Model(preset.spec), job.group);
  });
  BenchResult result = {device.name(), kPrecisions.of(device.precision),
                        plan_figures(request, preset, batch, job)};
  // The rate of a product is that of the 16-bit types.
  if (!plans_an_h200 || !is_half(device.activation_type())) result.plan.floor_milliseconds = 0;
  if (request.plan_only) return result;

  const Model model(preset.spec);
  model.parameters().initialize(request.seed);
  Stepper stepper(preset, trains, batch, model, job.group);
  if (request.workload != Workload::kernels) {
    result.step = time_steps(request, stepper, job);
    return result;
  }
  Stepper sampling(preset, false, batch, model, job.group);
  result.kernels = time_kernels(request, stepper, sampling);
  return result;
}

}  // namespace ddpm
