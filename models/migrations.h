// What opens the runs and the models that earlier releases stored. docs/checkpoints.md has the
// formats. Only the rules by which data was read lie elsewhere: see DataRequest::rules.
#pragma once

#include "models/checkpoint/run_paths.h"
#include "models/data/training_record.h"

namespace ddpm {

// The `model` of a checkpoint's notes.
Json migrated_model_notes(Json model);

// A run's options, by their keys: before they are parsed, and after.
std::string migrated_options_text(const std::string& text);
Json migrated_options(Json options);

// The data of a run that does not say where that lies from it.
std::optional<Path> find_moved_data(const Path& stored, const Path& run);

// What a run's migrated options say of its training, for a model that has no record.
TrainingRecord record_from_options(const Json& options);
// The same from the run around a model's folder, and from one of its checkpoints or else the
// newest.
std::optional<TrainingRecord> record_from_run(const Path& model,
                                              const std::optional<Path>& checkpoint,
                                              const OnNotice& on_notice);

// The library's folder for a bare denoiser had this file of weights, and no config.json.
constexpr const char* kEarlierWeights = "model.safetensors";
bool has_earlier_weights(const Path& folder);

}  // namespace ddpm
