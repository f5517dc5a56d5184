// The fp32 product of a tall matrix with a small one, as in a linear layer over many tokens or
// pixels. BLAS copies both operands, and the bias takes a third pass. This copies only the small
// one.
#pragma once

#include <memory>

#include "kernels/core/products.h"

namespace ddpm::cpu {

bool panels_serve(const MatmulProblem& problem);
std::shared_ptr<const MatmulPlan> plan_panels(const MatmulProblem& problem, int threads);

}  // namespace ddpm::cpu
