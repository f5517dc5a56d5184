// `ddpm train`, as the Python package calls it.
#pragma once

#include "apps/command.h"
#include "models/training/run_setup.h"

namespace ddpm::app {

// As in TrainerOptions. A caller that gives `should_stop` keeps the signals to itself.
struct TrainWatcher {
  std::function<void(const TrainingSummary&)> on_progress = {};
  std::function<bool()> should_stop = {};
};

void add_train_flags(CLI::App& command, RunRequest& request);
Outcome run_training(const RunRequest& request, const Job& job, const TrainWatcher& watcher);
Json summary_json(const TrainingSummary& run);

}  // namespace ddpm::app
