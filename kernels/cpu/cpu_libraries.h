#pragma once

#include "kernels/core/device.h"
#include "kernels/core/libraries.h"

namespace ddpm::cpu {

// Chooses by shape and by `tuning.variants`, never by timing, so there are no choices to store.
// A plan keeps the number of threads that the device had when it was made.
class CpuLibraries final : public Libraries {
 public:
  explicit CpuLibraries(const Device& device) : device_(device) {}

  std::shared_ptr<const ConvPlan> plan(const ConvProblem& problem) override;
  std::shared_ptr<const MatmulPlan> plan(const MatmulProblem& problem) override;

  PlanChoices choices() const override { return {}; }
  void prefer(const PlanChoices& /*choices*/) override {}

 private:
  const Device& device_;
  std::map<std::string, std::shared_ptr<const ConvPlan>> convolutions_;
  std::map<std::string, std::shared_ptr<const MatmulPlan>> products_;
};

}  // namespace ddpm::cpu
