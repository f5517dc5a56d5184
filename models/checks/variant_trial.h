// Checking and measuring the variants that a program has registered, beside the built-in ones.
#pragma once

#include <array>

#include "engine/check/agreement.h"
#include "models/checks/benchmark.h"

namespace ddpm {

struct TrialRequest {
  // Default: cifar10 on a GPU, tiny on the CPU, and a far smaller U-Net where launches are counted.
  std::optional<std::string> model;
  std::optional<int> batch;
  // M, N and K of one product, x[M, K]·w[N, K]ᵀ, which then stands in for the step.
  std::optional<std::array<int64_t, 3>> product;
  bool every_precision = true;  // otherwise only the device's
};

struct VariantTrial {
  VariantName name;
  bool has_float64 = false;             // otherwise the reference is the CPU's plain variant
  int cases = 0;                        // that it served
  double error = 0;                     // of the case that came closest to its limit
  std::string failure = std::string();  // empty if it is right
  // Of the step as it is chosen, and with this variant. Absent where launches are counted.
  std::optional<std::array<double, 2>> step_milliseconds = std::nullopt;
};

struct TrialResult {
  std::vector<VariantTrial> variants;
  std::vector<VariantTime> rows;     // of their kernels
  std::optional<Ceilings> ceilings;  // absent where launches are counted
};

// On the current device.
TrialResult try_registered_variants(const TrialRequest& request, const Job& job);

}  // namespace ddpm
