#include "apps/jobs/train.h"

#include "apps/common/batch_fit.h"
#include "apps/common/device_flags.h"
#include "apps/jobs/train_defaults.h"
#include "engine/program/memory_fit.h"
#include "engine/program/variant_requests.h"

namespace ddpm {
namespace {

// The options and the model, from a checkpoint or anew.
Checkpoint starting_point(TrainOptions given, const RunPaths& paths, const Job& job) {
  if (given.resume.value_or(false)) {
    if (std::optional<Checkpoint> found = read_newest_checkpoint(paths)) {
      // A longer run that was killed before its first save has its length only in this file.
      if (!given.steps && std::filesystem::exists(paths.options()))
        given.steps = read_options(paths.options()).steps;
      found->options = resumed_options(given, found->options);
      DDPM_REQUIRE(*found->options.steps >= found->state.step,
                   "this run has already taken {} steps, so --steps, the total, cannot be {}",
                   found->state.step, *found->options.steps);
      job.notice(fmt::format("resuming {} from step {}", paths.root.string(), found->state.step));
      return std::move(*found);
    }
    if (std::filesystem::exists(paths.options()))
      given = resumed_options(given, read_options(paths.options()));
    DDPM_REQUIRE(given.data.path, "{} holds no run to resume", paths.root.string());
    job.notice(
        fmt::format("{} holds no checkpoint yet: starting from step 0", paths.root.string()));
  }
  check_ranges(given);
  Checkpoint start;
  start.spec = resolve_options(given, job);
  start.options = std::move(given);
  return start;
}

void check_same_data(const RunSetup& setup, const DataIdentity& now) {
  const DataIdentity& before = setup.checkpoint.data;
  DDPM_REQUIRE(now.fingerprint == before.fingerprint,
               "{} is not the data that this run was trained on: {}. To train on other data, "
               "fine-tune the run with --model and another --out",
               *setup.checkpoint.options.data.path,
               now.count != before.count
                   ? fmt::format("it has {} training images, not {}", now.count, before.count)
                   : "its pixels, labels or order differ");
}

// Refuses a batch that will not fit, and returns whether the data must be streamed.
bool fit_in_memory(const RunSetup& setup, const Job& job) {
  const int ranks = job.group.size(), part = setup.recipe.batch / ranks / setup.recipe.accumulate;
  const bool on_gpu = current_device()->is_cuda();
  RunSetup trial;
  trial.checkpoint.options = setup.checkpoint.options;
  trial.checkpoint.spec = setup.checkpoint.spec;
  trial.data = setup.data;
  trial.recipe = setup.recipe;
  trial.recipe.stream = true;
  const auto build = [&](int images) {
    trial.recipe.batch = images * ranks * trial.recipe.accumulate;
    const Trainer trainer(Model(trial.checkpoint.spec), trial.data.train, trial.recipe, job.group);
    const Monitor monitor = trial.make_monitor(ranks);
    // A save holds two copies of four arrays, on the host.
    if (!on_gpu) current_device()->allocate(8 * trainer.averaged_weights().bytes());
  };
  const size_t available = memory_for_rank(job);
  const int fitting = largest_fitting_batch(part, available, build);
  DDPM_REQUIRE(
      fitting > 0,
      "training this model on even one image at a time {}: use a smaller --model or --size",
      describe_shortage(available, [&] { build(1); }));
  if (fitting < part) {
    int parts = ceil_div(setup.recipe.batch / ranks, fitting);
    while (setup.recipe.batch / ranks % parts != 0) ++parts;
    fail(
        "a batch of {} {}: use --batch {} or less{}", setup.recipe.batch,
        describe_shortage(available, [&] { build(part); }),
        fitting * ranks * setup.recipe.accumulate,
        parts <= kMostAccumulations ? fmt::format(", or keep it with --accumulate {}", parts) : "");
  }

  check_variant_requests([&] { build(part); });

  const size_t data_bytes = setup.data.train.count() * setup.data.train.image_bytes();
  const bool data_fits = planned_bytes([&] { build(part); }) + data_bytes <= available;
  // The CPU gains nothing from a second copy of the data.
  const bool stream = setup.checkpoint.options.stream.value_or(!on_gpu || !data_fits);
  DDPM_REQUIRE(stream || data_fits,
               "the data does not fit beside the model: leave out --no-stream");
  return stream;
}

}  // namespace

Monitor RunSetup::make_monitor(int ranks) const {
  const TrainOptions& options = checkpoint.options;
  return {checkpoint.spec, *options.eval_every > 0 ? data.test : std::nullopt,
          *options.preview_every > 0, recipe.batch / ranks / recipe.accumulate, recipe.seed};
}

RunSetup set_up_run(const TrainOptions& given, const RunPaths& paths, const Job& job) {
  RunSetup setup;
  const bool is_new = !given.resume.value_or(false) ||
                      (!std::filesystem::exists(paths.options()) && paths.checkpoints().empty());
  setup.checkpoint = starting_point(normalised(given), paths, job);
  TrainOptions& options = setup.checkpoint.options;
  ModelSpec& spec = setup.checkpoint.spec;
  check_ranges(options);
  setup.recipe = step_recipe(options);
  check_batch_split(setup.recipe, job.group.size());
  options.device.variants = given.device.variants;
  start_device(options.device, job, /*starts_a_run=*/is_new);
  // Stored, since fp16 is no default for a run that goes on.
  if (current_device()->precision == Precision::fp16) options.device.precision = "fp16";
  current_device()->libraries().prefer(setup.checkpoint.plans);

  setup.data = load_data(options.data,
                         setup.is_resumed() ? ImageShape{} : shape_wanted_by(options, spec), job);
  const DataIdentity identity = {setup.data.train.count(), setup.data.train.fingerprint()};
  if (setup.is_resumed()) {
    check_same_data(setup, identity);
  } else {
    resolve_for_data(options, spec, setup.data.train);
    setup.checkpoint.data = identity;
  }
  setup.recipe.stream = fit_in_memory(setup, job);
  return setup;
}

}  // namespace ddpm
