#include "models/migrations.h"

#include <regex>

#include "engine/io/toml.h"
#include "kernels/core/check.h"
#include "models/architectures.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

TrainingRecord record_from_toml(const std::string& text, const Path& source) {
  Json options = Json::object();
  for (const TomlEntry& entry : parse_toml(migrated_options_text(text), shown(source)))
    options[entry.key] = entry.value;
  return record_from_options(migrated_options(options));
}

}  // namespace

// `ddpm train` stored its network as "unet", and the library stored only the scheduler.
Json migrated_model_notes(Json model) {
  if (!model.is_object() || model.contains("network")) return model;
  model["network"] = model.value("unet", Json{{"_class_name", kBareDenoiser}});
  model.emplace("labels", Json::object());
  return model;
}

// The library wrote a seed of 2^63 or more as a number, which TOML cannot hold.
std::string migrated_options_text(const std::string& text) {
  return std::regex_replace(text, std::regex(R"(\nseed = (\d{19,20})\n)"), "\nseed = \"$1\"\n");
}

// An option that came later has the value that runs had before it.
Json migrated_options(Json options) {
  options.emplace("optimizer", "adam");
  options.emplace("draw-t", "uniform");
  if (options.value("loss", Json()) == "min-snr") options.emplace("snr-gamma", 5.0);
  if (options["optimizer"] == "muon")
    options.emplace("muon-except", Json::array({"conv_in.", "conv_out.", "class_embedding."}));
  if (options.contains("data")) {
    options.emplace("data-rules", 1);
    options.emplace("recipe", "paper");
  }
  return options;
}

// It looks for the path's end around the run.
std::optional<Path> find_moved_data(const Path& stored, const Path& run) {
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

TrainingRecord record_from_options(const Json& options) {
  ConfigReader in(options, "the run's options");
  const auto text_but = [&](const char* key, const char* usual) {
    const std::string text = in.text(key, usual);
    return text == usual ? std::nullopt : std::optional(text);
  };
  const std::string model = in.text("model", "");
  TrainingRecord record;
  record.reading = {text_but("data-range", "auto"), text_but("data-layout", "auto"),
                    text_but("label-column", ""), in.optional_integer("data-rules", 1, INT32_MAX)};
  record.recipe = in.text("recipe", "");
  record.optimizer = in.text("optimizer", "");
  record.is_complete = find_preset(model) != nullptr || model.ends_with(".json");
  return record;
}

std::optional<TrainingRecord> record_from_run(const Path& model,
                                              const std::optional<Path>& checkpoint,
                                              const OnNotice& on_notice) {
  try {
    const RunPaths run = run_around(model);
    const std::vector<Path> saved = checkpoint ? std::vector(1, *checkpoint) : run.checkpoints();
    if (!saved.empty()) {
      const CheckpointNotes notes = read_checkpoint_notes(saved[0]);
      TrainingRecord record = record_from_toml(notes.options, saved[0]);
      record.fingerprint = notes.data.fingerprint;
      return record;
    }
    if (run.holds_run()) {
      TrainingRecord record = record_from_toml(read_toml_text(run.options()), run.options());
      record.is_complete = false;
      return record;
    }
  } catch (const Error& error) {  // the model itself may be sound
    on_notice(fmt::format("cannot tell what this model was trained on: {}", error.what()));
  }
  return std::nullopt;
}

bool has_earlier_weights(const Path& folder) {
  return fs::exists(folder / kEarlierWeights) && !fs::exists(folder / "model_index.json") &&
         fs::exists(folder / "scheduler/scheduler_config.json");
}

}  // namespace ddpm
