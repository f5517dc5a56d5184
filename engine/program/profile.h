// Timing a program's launches where they stand, on the operands that they really get.
#pragma once

#include <string>
#include <vector>

#include "engine/program.h"

namespace ddpm {

double median_of(std::vector<double> values);

struct KernelTotal {
  std::string name;
  int launches = 0;
  double milliseconds = 0, flops = 0, bytes = 0;
  LaunchCounters counters = {};
};

// Time by kernel, largest first: each launch's median over `runs`, one after another on one lane.
std::vector<KernelTotal> time_by_kernel(Program& program, int runs);

struct VariantTime {
  LaunchInfo launch;
  std::string variant;
  double milliseconds;
};

// Every variant of each distinct launch of our own kernels that moves at least `least_bytes`.
// Repeating a launch disturbs the program's state, so use it on a program made for timing.
std::vector<VariantTime> time_variants(Program& program, double least_bytes);

// Bytes read and written a second by the device's own copy of this many bytes.
double copy_bandwidth(size_t bytes);

}  // namespace ddpm
