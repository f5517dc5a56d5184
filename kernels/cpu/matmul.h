#pragma once

#include "kernels/core/products.h"

namespace ddpm::cpu {

std::shared_ptr<const MatmulPlan> plan_matmul(const MatmulProblem& problem, int threads);

}  // namespace ddpm::cpu
