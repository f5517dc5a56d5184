#include "apps/jobs/stored_run.h"

#include "engine/io/text.h"
#include "models/presets.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

// A run that does not say where its data lies from it looks for the path's end around itself.
std::optional<Path> find_moved(const Path& stored, const Path& run) {
  const std::vector<Path> parts(stored.begin(), stored.end());
  for (Path above = run; above.has_relative_path(); above = above.parent_path()) {
    for (size_t first = 1; first < parts.size(); ++first) {
      Path candidate = above;
      for (size_t i = first; i < parts.size(); ++i) candidate /= parts[i];
      if (std::error_code missing; fs::exists(candidate, missing)) return candidate;
    }
  }
  return {};
}

void refuse_foreign_checkpoint(const TrainOptions& own, const TrainOptions& found,
                               const OpenRun& run) {
  std::string differences = fixed_differences(own, found);
  if (differences.empty() && own.origin && !found.origin)
    differences = "it is from an earlier release";
  DDPM_REQUIRE(differences.empty(),
               "{} belongs to another run than {} does: {}. Move it out of that folder",
               printable(run.checkpoint->source()), shown(run.paths.options()), differences);
}

}  // namespace

TrainOptions as_stored(TrainOptions o, const RunPaths& paths) {
  if (!o.data.rules) o.data.rules = 1;
  if (!o.recipe) o.recipe = "paper";
  if (!o.optimizer) o.optimizer = "adam";
  if (!o.draw_t) o.draw_t = "uniform";
  if (!o.snr_gamma && o.loss == "min-snr") o.snr_gamma = ObjectiveOptions().snr_gamma;
  if (!o.data.path) return o;
  const Path stored = path_from_toml(*o.data.path),
             run = fs::weakly_canonical(fs::absolute(paths.root));
  std::error_code missing;
  std::optional<Path> now;
  if (fs::exists(stored, missing)) {
    now = stored;
  } else if (o.data_from_run) {
    now = path_from_toml((run / *o.data_from_run).lexically_normal());
  } else {
    now = find_moved(stored, run);
  }
  o.data.path = now && fs::exists(*now, missing) ? fs::canonical(*now) : stored;
  return o;
}

RunPaths run_around(const Path& model) {
  std::error_code missing;  // as that of a model that was loaded earlier may be
  const Path folder = fs::exists(model, missing) ? fs::canonical(model) : model;
  const Path name = folder.filename();
  const RunPaths above = {folder.parent_path()};
  return (name == "model" || name == "best" || name == "checkpoints") && above.holds_run()
             ? above
             : RunPaths{folder};
}

TrainingRecord record_from_options(const TrainOptions& stored) {
  const DataFlags& data = stored.data;
  const std::string model = stored.model.value_or("");
  TrainingRecord record;
  record.reading = {data.range == "auto" ? std::nullopt : data.range,
                    data.layout == "auto" ? std::nullopt : data.layout, data.label_column,
                    static_cast<int>(data.rules.value())};
  record.recipe = stored.recipe.value();
  record.optimizer = stored.optimizer.value();
  record.is_complete = find_preset(model) || model.ends_with(".json");
  return record;
}

void recall_earlier_run(PipelineFolder& model, const OnNotice& on_notice) {
  if (model.spec().training || model.files().folder().empty()) return;
  try {
    const RunPaths run = run_around(model.files().folder());
    std::vector<Path> saved = run.checkpoints();
    if (names_checkpoint(model.name())) saved = {model.name()};
    if (!saved.empty()) {
      const CheckpointNotes notes = read_checkpoint_notes(saved[0]);
      TrainingRecord record =
          record_from_options(as_stored(parse_options(notes.options, saved[0]), run));
      record.fingerprint = notes.data.fingerprint;
      model.set_training_record(record);
    } else if (run.holds_run()) {
      TrainingRecord record = record_from_options(as_stored(read_options(run.options()), run));
      record.is_complete = false;
      model.set_training_record(record);
    }
  } catch (const Error& error) {  // the model itself may be sound
    on_notice(fmt::format("cannot tell what this model was trained on: {}", error.what()));
  }
}

UNetRun resumed_run(TrainOptions given, const OpenRun& run, const OnNotice& on_notice) {
  const CheckpointNotes& notes = run.checkpoint->notes();
  const std::string& source = run.checkpoint->source();
  DDPM_REQUIRE(notes.model.contains("unet"),
               "{} trains another program's network: resume it with that program",
               run.paths.root.string());
  const TrainOptions stored = as_stored(parse_options(notes.options, source), run.paths);
  // What a resume changed is only in this file, until its first save.
  TrainOptions last = stored;
  if (fs::exists(run.paths.options())) {
    const TrainOptions own = as_stored(read_options(run.paths.options()), run.paths);
    refuse_foreign_checkpoint(own, stored, run);
    last = with_changes(own, stored);
  }
  std::error_code missing;
  // The same command, in a folder that has moved: only the first weights came from there.
  if (given.model && stored.model && Path(*stored.model).is_absolute() &&
      !fs::exists(path_from_toml(*stored.model), missing) &&
      valid_utf8(Path(*given.model).filename().native()) == Path(*stored.model).filename()) {
    given.model.reset();
  }
  // --config may name the run's own file, whose data has moved too.
  if (given.data.path && !fs::exists(*given.data.path, missing) && given.origin == stored.origin &&
      valid_utf8(*given.data.path) == parse_options(notes.options, source).data.path) {
    given.data.path.reset();
  }
  given.origin.reset();
  TrainOptions resumed = resumed_options(given, last), sound = stored;
  sound.steps = resumed.steps;
  if (resumed.steps == run.checkpoint->step()) {  // nothing is trained, so nothing changes
    sound.data = resumed.data;
    sound.device = resumed.device;
    resumed = sound;
  }
  return {resumed, read_model_spec(*run.checkpoint, on_notice), options_toml(sound)};
}

void record_origin(TrainOptions& o, const Dataset& images) {
  o.origin = fmt::format("data {}, lr {}, warmup {}, ema {}, grad-clip {}", images.fingerprint(),
                         *o.lr, *o.warmup, *o.ema, *o.grad_clip);
}

void record_data_place(TrainOptions& o, const RunPaths& paths) {
  o.data_from_run = fs::relative(*o.data.path, paths.root);
}

}  // namespace ddpm
