// Work runs as soon as it is queued. What a card could have run beside it is known from vector
// clocks, so a race between streams is found whichever of the two came first.
#pragma once

#include "tests/simulator/memory/global_memory.h"

namespace simulator {

struct Work {
  std::string name;
  std::function<void(GlobalMemory&, Counts&)> run;
  std::shared_ptr<const Declaration> declared = nullptr;
};

// A point in a program: how much of each timeline has surely ended, and the simulated time.
struct Moment {
  std::vector<uint64_t> ended;
  uint64_t picoseconds = 0;

  uint64_t ended_on(size_t timeline) const { return timeline < ended.size() ? ended[timeline] : 0; }
  void follow(const Moment& other);
};

// A stream, or one branch of the graphs that a stream launches.
int new_timeline();
// Runs the work after `moment`, which it then advances. Reports any fault.
void run_work(const Work& work, int device, int timeline, Moment& moment);

const Moment& host_moment();
void host_waits_for(const Moment& moment);

}  // namespace simulator
