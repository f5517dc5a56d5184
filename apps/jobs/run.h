// A training run from start to end: steps, logs, previews and checkpoints.
#pragma once

#include <functional>
#include <optional>

#include "apps/jobs/train_options.h"

namespace ddpm {

struct RunSummary {
  int64_t step = 0;
  bool finished = false;  // false if it was stopped or ran out of time
  int64_t parameters = 0;
  // Absent if this call took no step, or did not end with a held-out loss.
  std::optional<double> loss, images_per_second, held_out_loss;
  Path model;
};

// How a run is asked to stop.
struct StopRequest {
  // Called just before the run writes anything. Until then, ending the process loses nothing.
  std::function<void()> start_listening = [] {};
  // Once it says so on any rank, all finish the steps under way, save and return.
  std::function<bool()> is_made = [] { return false; };
};

RunSummary train(const TrainOptions& options, const Job& job, const StopRequest& stop = {});

}  // namespace ddpm
