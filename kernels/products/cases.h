// A convolution or a product as a case: operands of noise, and float64 sums for a reference.
#pragma once

#include "kernels/tuning/case.h"

namespace ddpm {

Case case_of(Device& device, const ConvProblem& problem);
Case case_of(Device& device, const MatmulProblem& problem);

// A variant's candidates, by the names that stored choices have.
template <class Args>
Candidates<typename Args::Operands> candidates_of(Device& device, const Variant<Args>& variant,
                                                  const Args& call);

// What such a case's rows have as their plan.
template <class Operands>
struct PlanOnTrial final : Plan<Workspace> {
  PlanPointer<Operands> plan;
  Operands operands;

  PlanOnTrial(PlanPointer<Operands> own, const Operands& on) : plan(std::move(own)), operands(on) {}
  size_t workspace_bytes() const override { return plan->workspace_bytes(); }
  void run(const Workspace& workspace) const override {
    Operands bound = operands;
    bound.workspace = workspace.address;
    plan->run(bound);
  }
};

}  // namespace ddpm
