// The one way for a tool, such as a checker or a profiler, to observe every launch.
#pragma once

#include <vector>

#include "kernels/core/kernel.h"

namespace ddpm {

struct LaunchOperand {
  std::byte* address;
  size_t bytes;
  DType type;
  bool is_written;
  bool is_scratch = false;
  bool is_new = false;  // a temporary's first use: it holds what another tensor left in the arena

  int64_t count() const { return static_cast<int64_t>(bytes / size_of(type)); }
  bool is_result() const { return is_written && !is_scratch; }
};

// It must call `start` once, which runs the kernel or queues it, and returns what it counted.
// A graph's launches are observed when they are captured.
using LaunchObserver =
    std::function<LaunchCounters(const std::string& kernel, const std::vector<LaunchOperand>&,
                                 const std::function<void()>& start)>;

// For the whole process. Returns the observer that it replaces, which the new one may call.
LaunchObserver set_launch_observer(LaunchObserver observer);

// Calls `start` through the observer, if there is one.
LaunchCounters observed(const std::string& kernel, const std::vector<LaunchOperand>& operands,
                        const std::function<void()>& start);

}  // namespace ddpm
