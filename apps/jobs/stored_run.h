// Reading back what a run of `ddpm train` stored, wherever its folder and its data are now.
#pragma once

#include "apps/jobs/train_options.h"
#include "engine/data/dataset.h"
#include "models/pipeline_folder.h"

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

// What the options of an earlier release's run say of its training.
TrainingRecord record_from_options(const TrainOptions& stored);
// Gives a model of such a run what can be told from the run around it.
void recall_earlier_run(PipelineFolder& model, const OnNotice& on_notice);

// The run of the folder's newest checkpoint, with the options last given, and then the changes that
// `given` asks for. Refuses a checkpoint of another run.
UNetRun resumed_run(TrainOptions given, const OpenRun& run, const OnNotice& on_notice);

// Notes in a new run's options what lets it be known, and found, again.
void record_origin(TrainOptions& options, const Dataset& images);
void record_data_place(TrainOptions& options, const RunPaths& paths);

}  // namespace ddpm
