// Our own convolutions and matrix products for the CPU.
#pragma once

#include "kernels/core/products.h"

namespace ddpm::cpu {

inline bool winograd_serves(const ConvShape& shape) {
  return shape.kernel == 3 && shape.stride == 1;
}

// These multiply floats, whatever type the operands have.
std::shared_ptr<const ConvPlan> plan_winograd(const ConvProblem& problem, int threads);
std::shared_ptr<const MatmulPlan> plan_panels(const MatmulProblem& problem, int threads);

// Whether this CPU multiplies bf16 faster than floats. Only then may the next two be called.
bool has_fast_bf16();
std::shared_ptr<const ConvPlan> plan_winograd_in_bf16(const ConvProblem& problem, int threads);
std::shared_ptr<const MatmulPlan> plan_panels_in_bf16(const MatmulProblem& problem, int threads);

}  // namespace ddpm::cpu
