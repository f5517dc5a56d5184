// A training run from start to end: steps, logs, previews and checkpoints.
//
// The public `train` comes here for any denoiser. `ddpm train` differs from it only in what the
// run stores: a U-Net's config, its flags, and a diffusers pipeline.
#pragma once

#include "models/training/run_folder.h"
#include "models/training/trainer.h"

namespace ddpm {

constexpr double kMostSteps = 2e9;
constexpr double kMostSamples = 1e7;
constexpr int kMostBatch = 1 << 20;
// Each part is recorded anew, so the program grows with their number.
constexpr int kMostAccumulations = 256;

// A run's folder, held against other processes, and its newest checkpoint. Every rank makes one.
struct OpenRun {
  // A new run's folder may hold its `inputs`.
  OpenRun(const Path& root, bool resume, const OptionNames& option_names, ProcessGroup& ranks,
          const std::vector<Path>& inputs = std::vector<Path>());

  RunPaths paths;
  OptionNames names;
  ProcessGroup& group;
  std::optional<RunFolder> folder;  // only on rank 0, which alone writes
  std::optional<CheckpointFile> checkpoint;
};

// What a run stores for its caller, who reads it back to resume.
struct RunContents {
  std::string options;  // as options.toml
  Json model;
  WriteModel write_model;
  // What options.toml goes back to, if the options that a resume changed make it diverge.
  std::optional<std::string> sound_options = std::nullopt;

  std::vector<NamedFloats> model_tensors = std::vector<NamedFloats>();
  std::string description = "a network";
  // False where the first weights may have been trained on the test images.
  bool is_test_held_out = true;
  // The progress of scores and previews.
  std::function<void(const char* activity, int64_t done, int64_t total)> on_activity = nullptr;
};

// It takes the folder from `run`, and needs `options.on_notice`.
TrainingSummary train(const Trainee& trainee, const Data& data, const TrainerOptions& options,
                      const RunContents& contents, OpenRun& run);

}  // namespace ddpm
