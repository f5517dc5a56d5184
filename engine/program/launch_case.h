// Any launch as a case: its variants run on the same operands, and another run is the reference.
#pragma once

#include "engine/program/bound_launch.h"
#include "kernels/products/libraries.h"

namespace ddpm {

// Where a kernel has a variant of this name, it is the reference in place of "plain".
constexpr const char* kFloat64Variant = "float64";

// A convolution, a product or fused attention. Its variant was settled when it was recorded.
inline bool is_product(const LaunchInfo& launch) {
  return !launch.cases.empty() && launch.cases[0]->kernel == launch.name;
}

// What one run found in a launch's operands, and what it left in those that it writes. Scratch
// memory is left out, because each device has its own needs.
struct OperandSnapshot {
  std::vector<std::vector<std::byte>> before, after;
};
// Runs the launch in its plain variant. Results that are new start as NaN.
OperandSnapshot run_plainly(Device& device, const LaunchInfo& launch, const BoundLaunch& bound);

// On the launch's own operands, which start as the snapshot's did. The case refers to `bound`.
Case case_of(const LaunchInfo& launch, const BoundLaunch& bound, OperandSnapshot reference);

// Times the variants of a launch on a GPU, and says which to take. It runs on noise, after
// `set_up` has made the operands that noise cannot stand for. The first variant is the reference,
// and `plain` does not compete. `key` must name all that tells this launch from others.
Choice<Workspace> autotune(const Launch& launch, const std::string& key,
                           const std::vector<Launch>& set_up,
                           const std::function<bool(const std::string& variant)>& is_registered);

// In its scope, the device takes this variant of the kernel.
class ForcedVariant {
 public:
  ForcedVariant(Device& device, const std::string& kernel, const std::string& variant)
      : tuning_(device.tuning), asked_(tuning_) {
    tuning_.variants[kernel] = variant;
  }
  ~ForcedVariant() { tuning_ = std::move(asked_); }
  ForcedVariant(const ForcedVariant&) = delete;
  ForcedVariant& operator=(const ForcedVariant&) = delete;

 private:
  Tuning& tuning_;
  Tuning asked_;
};

}  // namespace ddpm
