// Trying a plan on noise before it is trusted. docs/checking.md gives the rules and their reasons.
#pragma once

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "kernels/core/products.h"
#include "kernels/tuning/trial_kernels.h"

namespace ddpm {

struct Verdict {
  enum Kind { kSound, kLessAccurate, kWrong };
  Kind kind = kSound;
  std::string reason = {};
  double error = INFINITY, tolerance = 0;

  // By the root mean square error alone.
  static Verdict of(double error, double tolerance);
};

// One element of a result, worked out in float64.
struct ExactSum {
  int64_t place = 0;
  double value = 0;
  double squares = 0;  // of the terms: errors are measured against its root

  void add(double term) {
    value += term;
    squares += term * term;
  }
};

// Operands of noise, so that no real tensor is touched, and what some of the result must be.
class PlanTrial {
 public:
  explicit PlanTrial(Device& device) : device_(device) {}

  // Call one of these once. The operands have no workspace.
  ConvOperands prepare(const ConvProblem& problem);
  MatmulOperands prepare(const MatmulProblem& problem);

  // `run` queues a plan on those operands.
  Verdict judge(const std::function<void()>& run) const;

  // The operands, each with its count of elements.
  const std::vector<std::pair<Output, int64_t>>& arrays() const { return arrays_; }

 private:
  void* noise(DType type, int64_t count, uint32_t seed);
  // `sum_at(n)` works out the nth of the result's `written` elements, a sum of about `terms`.
  void expect(DType input_type, Output result, int64_t span, int64_t written, int64_t terms,
              const std::function<ExactSum(int64_t)>& sum_at);
  std::vector<PartSummary> summary_of(const std::function<void()>& run) const;

  Device& device_;
  std::vector<Device::Memory> memory_;
  std::vector<std::pair<Output, int64_t>> arrays_;
  Output result_;
  int64_t span_ = 0, written_ = 0;
  double tolerance_ = 0;
  std::vector<ExactSum> samples_;
  std::vector<PartSummary> parts_;
  PartSummary* device_parts_ = nullptr;
};

}  // namespace ddpm
