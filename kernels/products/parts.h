// Work that no library does in one call, as two that it does.
#pragma once

#include "kernels/core/products.h"

namespace ddpm {

// A data gradient, and then its bias.
PlanPointer<ConvOperands> plan_in_parts(Device& device, const ConvProblem& problem);
// A product for each side of the join.
PlanPointer<MatmulOperands> plan_in_parts(Device& device, const MatmulProblem& problem);

}  // namespace ddpm
