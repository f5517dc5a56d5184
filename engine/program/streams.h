// Which launches wait for which, when some run beside the main stream.
//
// A launch off the main stream starts after all of the main stream's earlier work. Anything that
// depends on it waits for it. The main stream also waits for side work a few launches later in any
// case, because until then that work's temporaries cannot be reused.
#pragma once

#include <vector>

#include "engine/program/recording.h"

namespace ddpm {

struct StreamPlan {
  // For each launch, and then for the program's end: the launches on other streams to wait for.
  std::vector<std::vector<int>> waits;
  // For each launch, the last launch that may start while it is still running.
  std::vector<int> runs_until;
  // An order for one thread that puts off every side launch for as long as `waits` allows. The CPU
  // uses it when it emulates a GPU, so that a missing wait gives a wrong result there too.
  std::vector<int> latest_order;
};

StreamPlan plan_streams(const std::vector<RecordedLaunch>& launches);

}  // namespace ddpm
