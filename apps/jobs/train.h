// Everything that is settled before a run's first step, and every refusal that can come before it.
#pragma once

#include "apps/jobs/run_folder.h"
#include "models/training/monitor.h"

namespace ddpm {

struct RunSetup {
  // Of a new run, its state is empty.
  Checkpoint checkpoint;
  Data data;
  StepRecipe recipe;

  bool is_resumed() const { return !checkpoint.state.weights.empty(); }
  Monitor make_monitor(int ranks) const;
};

// Reads the newest checkpoint or resolves a new run's options, opens the device, loads the data,
// and checks that the work fits in memory.
RunSetup set_up_run(const TrainOptions& given, const RunPaths& paths, const Job& job);

}  // namespace ddpm
