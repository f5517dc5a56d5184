#include "apps/jobs/train.h"

#include "apps/common/batch_fit.h"
#include "apps/common/unet_trainee.h"
#include "apps/jobs/train_defaults.h"
#include "engine/program/memory_fit.h"
#include "engine/program/variant_requests.h"
#include "models/pipeline_folder.h"
#include "models/training/monitor.h"

namespace ddpm {
namespace {

struct UNetRun {
  TrainOptions flags;
  ModelSpec spec;
};

UNetRun stored_run(TrainOptions given, const OpenRun& run) {
  const CheckpointNotes& notes = run.checkpoint->notes();
  const std::string& source = run.checkpoint->source();
  DDPM_REQUIRE(notes.model.contains("unet"),
               "{} trains another program's network: resume it with that program",
               run.paths.root.string());
  // A longer run that was killed before its first save has its length only in this file.
  if (!given.steps && std::filesystem::exists(run.paths.options()))
    given.steps = read_options(run.paths.options()).steps;
  try {
    return {resumed_options(given, parse_options(notes.options, source)),
            read_model_spec(notes.model, source)};
  } catch (const Json::exception& error) {
    fail("{} is not a whole checkpoint: {}", source, error.what());
  }
}

UNetRun new_run(TrainOptions given, const RunPaths& paths, const Job& job) {
  if (given.resume.value_or(false)) {
    if (std::filesystem::exists(paths.options()))
      given = resumed_options(given, read_options(paths.options()));
    DDPM_REQUIRE(given.data.path, "{} holds no run to resume", paths.root.string());
    job.notice(
        fmt::format("{} holds no checkpoint yet: starting from step 0", paths.root.string()));
  }
  check_ranges(given);
  ModelSpec spec = resolve_options(given, job);
  return {std::move(given), std::move(spec)};
}

// Refuses a batch that will not fit, and returns whether the data must be streamed.
bool fit_in_memory(const ModelSpec& spec, const Data& data, const TrainerOptions& options,
                   const Job& job) {
  const int ranks = job.group.size(), part = options.batch / ranks / options.accumulate;
  const bool on_gpu = current_device()->is_cuda();
  const auto build = [&](int images) {
    TrainerOptions trial = options;
    trial.batch = images * ranks * options.accumulate;
    trial.stream = true;
    const Trainee trainee = trainee_of(Model(spec));
    const TrainingStep step(trainee, data.train, trial, job.group);
    const Monitor monitor(trainee, data, trial, ranks);
    // A save holds two copies of four arrays, on the host.
    if (!on_gpu) current_device()->allocate(8 * step.ema().bytes());
  };
  const size_t available = memory_for_rank(job);
  const int fitting = largest_fitting_batch(part, available, build);
  DDPM_REQUIRE(
      fitting > 0,
      "training this model on even one image at a time {}: use a smaller --model or --size",
      describe_shortage(available, [&] { build(1); }));
  if (fitting < part) {
    int parts = ceil_div(options.batch / ranks, fitting);
    while (options.batch / ranks % parts != 0) ++parts;
    fail(
        "a batch of {} {}: use --batch {} or less{}", options.batch,
        describe_shortage(available, [&] { build(part); }), fitting * ranks * options.accumulate,
        parts <= kMostAccumulations ? fmt::format(", or keep it with --accumulate {}", parts) : "");
  }

  check_variant_requests([&] { build(part); });

  const size_t data_bytes = data.train.count() * data.train.image_bytes();
  const bool data_fits = planned_bytes([&] { build(part); }) + data_bytes <= available;
  // The CPU gains nothing from a second copy of the data.
  const bool stream = options.stream.value_or(!on_gpu || !data_fits);
  DDPM_REQUIRE(stream || data_fits,
               "the data does not fit beside the model: leave out --no-stream");
  return stream;
}

void give_first_weights(const Model& model, const TrainOptions& flags) {
  if (is_model_folder(*flags.model)) {
    assign_pipeline_weights(*flags.model, model.parameters());
  } else {
    model.parameters().initialize(*flags.seed);
  }
}

}  // namespace

TrainResult train_unet(const TrainOptions& given, const Job& job) {
  DDPM_REQUIRE(given.out && !given.out->empty(), "--out is required");
  OpenRun run(*given.out, given.resume.value_or(false), kFlagNames, job.group);
  const bool resumes = run.checkpoint.has_value();
  const bool is_new = !resumes && !std::filesystem::exists(run.paths.options());
  UNetRun unet =
      resumes ? stored_run(normalised(given), run) : new_run(normalised(given), run.paths, job);
  TrainOptions& flags = unet.flags;
  check_ranges(flags);
  TrainerOptions options = trainer_options(flags);
  check_batch_split(options, job.group.size(), kFlagNames);

  flags.device.variants = given.device.variants;
  start_device(flags.device, job, /*starts_a_run=*/is_new);
  // Stored, since fp16 is no default for a run that goes on.
  if (current_device()->precision == Precision::fp16) flags.device.precision = "fp16";
  const Data data =
      load_data(flags.data, resumes ? ImageShape{} : shape_wanted_by(flags, unet.spec), job);
  if (!resumes) resolve_for_data(flags, unet.spec, data.train);
  options.stream = fit_in_memory(unet.spec, data, options, job);

  const Model model(unet.spec);
  if (!resumes) give_first_weights(model, flags);
  options.on_notice = job.notice;
  options.on_progress = [&](const TrainingSummary& now) {
    job.progress({"training", now.step, options.steps, static_cast<double>(options.batch),
                  fmt::format("loss {:.4f}", now.loss.value_or(NAN))});
  };
  const RunContents contents = {
      options_toml(flags), model_spec_json(unet.spec),
      [spec = unet.spec](const Path& folder, const Layout& layout, auto weights) {
        write_pipeline(folder, spec, layout, weights);
      }};
  return {train(trainee_of(model), data, options, contents, run), model.parameters().count(),
          run.paths.model()};
}

}  // namespace ddpm
