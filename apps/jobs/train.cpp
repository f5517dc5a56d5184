#include "apps/jobs/train.h"

#include "apps/common/batch_fit.h"
#include "apps/common/latents.h"
#include "apps/common/model_data.h"
#include "apps/common/unet_trainee.h"
#include "apps/jobs/stored_run.h"
#include "apps/jobs/train_defaults.h"
#include "engine/program/memory_fit.h"
#include "engine/program/variant_requests.h"
#include "models/fine_tune.h"
#include "models/training/monitor.h"

namespace ddpm {
namespace {

// The options that a run with no checkpoint starts with.
TrainOptions starting_options(TrainOptions given, const RunPaths& paths, const Job& job) {
  given.origin.reset();  // --config may have brought another run's
  if (given.resume.value_or(false)) {
    if (paths.holds_run() && std::filesystem::exists(paths.options())) {
      TrainOptions stored = read_options(paths.options());
      if (!stored.data.rules)
        stored.data.rules = DataRequest().rules;  // nothing rests on the old ones
      given = normalised(resumed_options(given, as_stored(stored, paths)));
    } else if (!given.config && std::filesystem::exists(paths.options())) {
      given = normalised(flags_over_file(given, read_options(paths.options())));
    }
    DDPM_REQUIRE(given.data.path, "{} holds no run to resume", paths.root.string());
    job.notice(
        fmt::format("{} holds no checkpoint yet: starting from step 0", paths.root.string()));
  }
  return given;
}

std::vector<Path> inputs_of(const TrainOptions& options) {
  std::vector<Path> inputs;
  for (const auto& path : {options.config, options.data.path, options.model, options.features}) {
    if (path) inputs.emplace_back(*path);
  }
  return inputs;
}

// It is read as the data of the model that is fine-tuned was, and the options then say so.
Data data_of_new_run(UNetRun& unet, bool fine_tunes, const Job& job) {
  TrainOptions& flags = unet.flags;
  TrainingRecord& record =
      or_default(unet.spec.training, TrainingRecord{.is_complete = !fine_tunes});
  ReadData read = read_data(flags.data, shape_wanted_by(flags, unet.spec), record, job);
  const DataRequest& request = read.request;
  if (request.range != "auto") flags.data.range = request.range;
  if (request.layout != "auto") flags.data.layout = request.layout;
  if (!request.label_column.empty()) flags.data.label_column = request.label_column;
  begin_training(record, read);
  record.recipe = *flags.recipe;
  record.optimizer = *flags.optimizer;
  return read.data;
}

Data data_of_resumed_run(UNetRun& unet, const Job& job) {
  TrainingRecord none;
  ReadData read = read_data(unet.flags.data, ImageShape(), none, job);
  if (unet.spec.training) {
    resume_training(*unet.spec.training, read);
  } else {
    begin_training(unet.spec.training.emplace(record_from_options(unet.flags)), read);
  }
  return read.data;
}

void tell_of_unused_data(const TrainOptions& flags, const Data& data, const Job& job) {
  if (!*flags.conditional && data.train.class_names.size() > 1) {
    job.notice(fmt::format("the data's {} classes are not used; --conditional trains on them",
                           data.train.class_names.size()));
  }
  if (!data.test) {
    job.notice(fmt::format("nothing is held out{}, so there is no held-out loss",
                           data.all.count() < 100 ? " of under 100 images" : ""));
  }
}

// Refuses a batch that will not fit, and returns whether the data must be streamed.
bool fit_in_memory(const ModelSpec& spec, const Data& data, const TrainerOptions& options,
                   const Job& job) {
  const int ranks = job.group.size(), part = options.batch / ranks / options.accumulate;
  const bool on_gpu = current_device()->is_cuda();
  std::optional<Dinov2Folder> features;
  if (options.fd_every > 0) features.emplace(options.features, job.notice, job.on_download());
  const auto build = [&](int images) {
    TrainerOptions trial = options;
    trial.batch = images * ranks * options.accumulate;
    trial.stream = true;
    const Trainee trainee = trainee_of(Model(spec));
    TrainingStep step(trainee, data.train, trial, job.group);
    step.program().prepare();
    const Monitor monitor(trainee, data, trial, ranks, features);
    // A save holds a copy of four arrays, on the host.
    if (!on_gpu) current_device()->allocate(4 * step.ema().bytes());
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

}  // namespace

TrainResult train_unet(const TrainOptions& given, const Job& job, const TrainWatcher& watcher) {
  DDPM_REQUIRE(given.out && !given.out->empty(), "--out is required");
  OpenRun run(*given.out, given.resume.value_or(false), kFlagNames, job.group, inputs_of(given));
  const bool resumes = run.checkpoint.has_value();
  const bool is_new = !run.paths.holds_run();
  UNetRun unet;
  std::shared_ptr<PipelineFolder> trained;
  if (resumes) {
    unet = resumed_run(normalised(given), run, job.notice);
  } else {
    unet.flags = starting_options(normalised(given), run.paths, job);
    Preset preset = resolve_options(unet.flags, job);
    unet.spec = std::move(preset.spec);
    trained = std::move(preset.weights);
  }
  TrainOptions& flags = unet.flags;
  check_ranges(flags);
  check_batch_split(trainer_options(flags), job.group.size(), kFlagNames);

  flags.device.variants = given.device.variants;
  start_device(flags.device, job, /*starts_a_run=*/is_new);
  // Stored, since fp16 is no default for a run that goes on.
  if (current_device()->precision == Precision::fp16) flags.device.precision = "fp16";
  flags.data.leave_out = run.paths.root;
  const Data data =
      resumes ? data_of_resumed_run(unet, job) : data_of_new_run(unet, trained != nullptr, job);
  if (!resumes)
    settle_last_row(unet.spec, flags.every_row_a_class, data.train.class_names.size(), job);
  const ModelSpec before = unet.spec;
  if (!resumes) {
    refuse_pictures_for_latents(before, data.train);
    resolve_for_data(flags, unet.spec, data.train, trained != nullptr);
    record_origin(flags, data.train);
    tell_of_unused_data(flags, data, job);
  }
  if (!*flags.conditional) unet.spec.training->class_counts.clear();
  record_data_place(flags, run.paths);
  TrainerOptions options = trainer_options(flags);
  options.stream = fit_in_memory(unet.spec, data, options, job);

  const Model model(unet.spec);
  if (trained) {
    take_trained_weights(model, *trained, before, *flags.seed, job.notice);
  } else if (!resumes) {
    model.parameters().initialize(*flags.seed);
  }
  options.on_notice = job.notice;
  options.on_progress = [&](const TrainingSummary& now) {
    job.progress({"training", now.step, options.steps, static_cast<double>(options.batch),
                  fmt::format("loss {:.4f}", now.loss.value_or(NAN)), /*is_in_a_run=*/true});
    if (watcher.on_progress) watcher.on_progress(now);
  };
  options.should_stop = watcher.should_stop;
  options.stop_on_signal = !watcher.should_stop;
  RunContents contents = {
      options_toml(flags), model_spec_json(unet.spec),
      [spec = unet.spec](const Path& folder, const Layout& layout, auto weights) {
        write_pipeline(folder, spec, layout, weights);
      },
      unet.sound_options};
  contents.model_tensors = trained_image_tensors(*unet.spec.training);
  contents.is_test_held_out = knows_every_image(*unet.spec.training);
  contents.description = fmt::format("{} by the {} recipe", *flags.model, *flags.recipe);
  contents.on_activity = [&](const char* activity, int64_t done, int64_t total) {
    job.progress({.activity = activity, .done = done, .total = total, .is_in_a_run = true});
  };
  return {train(trainee_of(model), data, options, contents, run), model.parameters().count(),
          run.paths.model()};
}

}  // namespace ddpm
