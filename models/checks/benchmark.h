// Timing the programs that training and sampling run, and the kernels in them, on random data.
#pragma once

#include "engine/image_shape.h"
#include "engine/profile.h"
#include "models/job/device_request.h"

namespace ddpm {

enum class Workload { train, sample, decode, kernels };

struct BenchRequest {
  Workload workload = Workload::train;
  std::string model = "cifar10";
  std::optional<int64_t> batch, channels;
  std::optional<ImageShape> size;
  std::optional<std::string> recipe;
  DeviceRequest device;
  uint64_t seed = 0;
  VariantFilter filter;
  std::optional<int64_t> large_millions;  // values in the inputs that no cache holds
  bool overlap = true;
  bool plan_only = false, profile = false;
  int runs = 5;
  std::optional<int> steps;  // a run; by default 20, or as many as take two seconds
};

// What is known without running anything.
struct PlanFigures {
  int64_t parameters, batch, launches;
  double flops, bytes_moved;
  size_t arena_bytes, total_bytes;
  std::string listing;
  double floor_milliseconds = 0;  // of a plan for an H200 in 16 bits; otherwise 0
};

struct StepTiming {
  double milliseconds, spread_milliseconds;  // a step: the median of the runs, and their range
  double first_step_seconds;                 // from the start of the process
  size_t peak_bytes;
  std::vector<KernelTotal> profile;
};

// Of a plain copy, and of the library's large product.
struct Ceilings {
  double bytes_per_second, flops_per_second;
};

struct KernelTimings {
  std::optional<Ceilings> ceilings;  // absent where there are counts in place of times
  std::vector<VariantTime> in_model, beyond_cache;
};

struct BenchResult {
  std::string device, precision;
  PlanFigures plan;
  std::optional<StepTiming> step;
  std::optional<KernelTimings> kernels;
};

BenchResult benchmark(const BenchRequest& request, const Job& job);

}  // namespace ddpm
