// Which variant of a convolution or a product one device takes for each shape.
//
// A GPU takes the fastest that passes its check: see kernels/tuning/plan_chooser.h. Other devices
// time nothing, and take the first that serves. The device's tuning can narrow either choice.
#pragma once

#include <map>
#include <optional>

#include "kernels/core/products.h"
#include "kernels/tuning/plan_chooser.h"

namespace ddpm {

template <class Operands>
struct Choice {
  std::string variant;
  PlanPointer<Operands> plan;
};

const Kernel<ConvCall>& kernel_of(const ConvProblem& problem);
const Kernel<MatmulCall>& kernel_of(const MatmulProblem& problem);

// What the tuning asks for under the first of these names that it has; empty if under none.
std::string requested_variant(const Tuning& tuning, const std::vector<std::string>& names);

// A variant's candidates, by the names that stored choices have.
template <class Args>
Candidates<typename Args::Operands> candidates_of(Device& device, const Variant<Args>& variant,
                                                  const Args& call);

class Libraries {
 public:
  explicit Libraries(Device& device) : device_(device) {}
  virtual ~Libraries() = default;

  // Planning may time candidates on scratch memory of its own. Equal problems share one plan,
  // which keeps the number of threads that the device had.
  Choice<ConvOperands> choose(const ConvProblem& problem);
  Choice<MatmulOperands> choose(const MatmulProblem& problem);
  PlanPointer<ConvOperands> plan(const ConvProblem& problem) { return choose(problem).plan; }
  PlanPointer<MatmulOperands> plan(const MatmulProblem& problem) { return choose(problem).plan; }

  bool times_candidates() const { return chooser_.has_value(); }
  // For other work that is chosen in the same way, where `times_candidates`. `request` is called
  // only if the choice is not known yet.
  std::string choose_by_name(const std::string& problem,
                             const std::function<PlanRequest<NoOperands>()>& request);

  // Timing can pick another algorithm, with other rounding, on another day. A checkpoint stores
  // `choices()`, and a resumed run passes them to `prefer` before it plans.
  PlanChoices choices() const { return chooser_ ? chooser_->choices() : PlanChoices(); }
  void prefer(const PlanChoices& choices);

  // What cuDNN and cuBLASLt offer. Only a device with a compute capability is asked.
  virtual Candidates<ConvOperands> vendor_candidates(const ConvProblem& problem);
  virtual Candidates<MatmulOperands> vendor_candidates(const MatmulProblem& problem);

 protected:
  // What a stored choice depends on, besides its problem.
  virtual std::string setting(bool /*is_convolution*/) const { return {}; }

  Device& device_;
  std::optional<PlanChooser> chooser_;

 private:
  template <class Problem, class Operands>
  Choice<Operands> choose(const Problem& problem, std::map<std::string, Choice<Operands>>& known);

  std::map<std::string, Choice<ConvOperands>> convolutions_;
  std::map<std::string, Choice<MatmulOperands>> products_;
  std::map<std::string, std::string> others_;
};

}  // namespace ddpm
