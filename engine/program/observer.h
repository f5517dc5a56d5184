// The one way for a tool, such as a checker or a profiler, to hear of every launch.
#pragma once

#include "engine/program.h"

namespace ddpm {

struct LaunchOperand {
  std::byte* address;
  size_t bytes;
  DType type;
  bool is_written;
  bool is_scratch;
  bool is_new;  // a temporary's first use: it holds what another tensor left in the arena
};

// It must call `start` once, which runs the launch or queues it. What it returns becomes the
// `counters` of the launch's LaunchInfo. A graph's launches are heard when they are captured.
using LaunchObserver = std::function<LaunchCounters(
    const LaunchInfo&, const std::vector<LaunchOperand>&, const std::function<void()>& start)>;

// For the whole process. Returns the observer that it replaces, which the new one may call.
LaunchObserver set_launch_observer(LaunchObserver observer);

// Calls `start` in the hearing of the observer, if there is one.
LaunchCounters observed(const LaunchInfo& info, const std::vector<LaunchOperand>& operands,
                        const std::function<void()>& start);

// A launch that has its addresses.
struct BoundLaunch {
  Launch::Work work;
  std::vector<LaunchOperand> operands;

  // `address_of` gets each tensor that the launch uses, and says where it is and whether it is new.
  BoundLaunch(const Launch& launch,
              const std::function<std::pair<std::byte*, bool>(const Tensor&)>& address_of);
  void start(Device& device, LaunchInfo& info) const;
};

}  // namespace ddpm
