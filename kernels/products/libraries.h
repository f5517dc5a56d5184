// Which variant one device takes for each case.
//
// A GPU takes the fastest that passes its check: see kernels/tuning/autotuner.h. Other devices time
// nothing, and take the first that serves. The device's tuning can narrow either choice.
#pragma once

#include <map>
#include <optional>

#include "kernels/products/variants.h"
#include "kernels/tuning/autotuner.h"

namespace ddpm {

template <class Operands>
struct Choice {
  std::string variant;
  bool uses_dependent_launch = false;
  PlanPointer<Operands> plan = {};
};

class Libraries {
 public:
  explicit Libraries(Device& device) : device_(device) {}
  virtual ~Libraries() = default;

  // Takes the variant that `request` names, if the case has it. The choice is stored under the
  // case's shapes and `note`. It has a plan only if it was measured.
  Choice<Workspace> choose(Case work, const std::string& request, const std::string& note = {});

  // Equal problems share one plan, which keeps the number of threads that the device had.
  Choice<ConvOperands> choose(const ConvProblem& problem);
  Choice<MatmulOperands> choose(const MatmulProblem& problem);
  PlanPointer<ConvOperands> plan(const ConvProblem& problem) { return choose(problem).plan; }
  PlanPointer<MatmulOperands> plan(const MatmulProblem& problem) { return choose(problem).plan; }

  // `measure` on this device, leaving out the candidates that have faulted on it.
  std::vector<Row> measure(const Case& work, MeasureOptions options);

  // Timing can pick another algorithm, with other rounding, on another day. A checkpoint stores
  // `choices()`, and a resumed run passes them to `prefer` before it plans.
  PlanChoices choices() const { return autotuner_ ? autotuner_->choices() : PlanChoices(); }
  void prefer(const PlanChoices& choices);

  // What cuDNN and cuBLASLt offer. Only a device with a compute capability is asked.
  virtual Candidates<ConvOperands> vendor_candidates(const ConvProblem& problem);
  virtual Candidates<MatmulOperands> vendor_candidates(const MatmulProblem& problem);

  // For a device that only counts memory: plan for the hungriest choice that timing could make.
  bool assumes_most_memory = false;

 protected:
  // What a stored choice depends on, besides its case.
  virtual std::string setting(bool /*is_convolution*/) const { return {}; }

  Device& device_;
  std::optional<Autotuner> autotuner_;

 private:
  template <class Args>
  Choice<typename Args::Operands> choose_plan(
      const Args& call, std::map<std::string, PlanPointer<typename Args::Operands>>& plans);

  std::map<std::string, Choice<Workspace>> measured_;
  // Of the choices that were not measured.
  std::map<std::string, PlanPointer<ConvOperands>> convolutions_;
  std::map<std::string, PlanPointer<MatmulOperands>> products_;
};

}  // namespace ddpm
