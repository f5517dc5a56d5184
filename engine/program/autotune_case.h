// A shape of a convolution, a product or attention, for which autotuning picks a variant.
//
// The choice is made when the launch is recorded, so other variants cannot be tried in its place.
// They are tried on operands of noise instead, against float64.
#pragma once

#include "engine/program.h"
#include "kernels/core/products.h"
#include "kernels/tuning/plan_trial.h"

namespace ddpm {

struct VariantTrial {
  Verdict verdict;  // of its worst candidate
  // Of its fastest candidate, if it was timed.
  double milliseconds = INFINITY;
  LaunchCounters counters = {};
};

struct AutotuneCase {
  std::string kernel, shapes;
  std::vector<std::string> variants;
  std::string chosen, library;
  double flops, bytes;  // the least that any variant must do
  std::function<VariantTrial(const std::string& variant, bool timed)> try_variant;
};

// On the current device. `bytes` are those of the operands.
std::shared_ptr<const AutotuneCase> autotune_case_for(const ConvProblem& problem,
                                                      const std::string& chosen, double bytes);
std::shared_ptr<const AutotuneCase> autotune_case_for(const MatmulProblem& problem,
                                                      const std::string& chosen, double bytes);

// The median time of `work` on the current device.
double milliseconds_each(const std::function<void()>& work);

}  // namespace ddpm
