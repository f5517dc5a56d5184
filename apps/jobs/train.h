// Training the U-Net that the flags describe: everything that is settled before the trainer is
// called, and every refusal that can come before it.
#pragma once

#include "apps/jobs/train_options.h"
#include "models/training/trainer.h"

namespace ddpm {

constexpr OptionNames kFlagNames = {"--out",        "--resume", "--steps", "--batch",
                                    "--accumulate", "--lr",     "--model", "--muon-lr"};

struct TrainResult {
  TrainingSummary summary;
  int64_t parameters;
  Path model;
};

// As in TrainerOptions. A caller that gives `should_stop` keeps the signals to itself.
struct TrainWatcher {
  std::function<void(const TrainingSummary&)> on_progress = {};
  std::function<bool()> should_stop = {};
};

TrainResult train_unet(const TrainOptions& given, const Job& job,
                       const TrainWatcher& watcher = TrainWatcher());

}  // namespace ddpm
