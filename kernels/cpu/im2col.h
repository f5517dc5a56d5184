// The plain convolution, for any shape: copy the patch under each output pixel into a row, and
// multiply a chunk of such rows by the weights with BLAS.
#pragma once

#include "kernels/core/products.h"

namespace ddpm::cpu {

std::shared_ptr<const ConvPlan> plan_im2col(const ConvProblem& problem, int threads);

}  // namespace ddpm::cpu
