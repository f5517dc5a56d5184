// Reading back what a run of `ddpm train` stored, wherever its folder and its data are now.
#pragma once

#include "apps/jobs/train_options.h"
#include "engine/data/dataset.h"
#include "models/model_spec.h"

namespace ddpm {

struct UNetRun {
  TrainOptions flags;
  ModelSpec spec;
  std::optional<std::string> sound_options;  // the checkpoint's, with the length asked for
};

// With the defaults of the release that wrote them, and the data's path as it is now.
TrainOptions as_stored(TrainOptions options, const RunPaths& paths);

// The run that a model's folder is part of, or else that folder.
RunPaths run_around(const Path& model);

// The run of the folder's newest checkpoint, with the changes that `given` asks for. Refuses a
// checkpoint of another run.
UNetRun resumed_run(TrainOptions given, const OpenRun& run);

// Notes in a new run's options what lets it be known, and found, again.
void record_origin(TrainOptions& options, const Dataset& images);
void record_data_place(TrainOptions& options, const RunPaths& paths);

}  // namespace ddpm
