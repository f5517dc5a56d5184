// A convolution problem in cuDNN's terms: tensors, operations on them, and their addresses.
#pragma once

#include "kernels/core/products.h"
#include "kernels/cuda/cudnn_descriptor.h"

namespace ddpm::cuda {

// The convolution, then the residual, then the bias: the order that cuDNN has kernels ready for.
std::vector<Descriptor> describe_operations(const ConvProblem& problem);

// The "variant pack" that ties the operands to the tensors of those operations.
Descriptor describe_operands(const ConvProblem& problem, const ConvOperands& operands);

}  // namespace ddpm::cuda
