// Convolutions and matrix products as kernels. Their variants include cuDNN and cuBLASLt, and on
// the CPU, Winograd's algorithm and BLAS. One is chosen for each shape, once, and run many times.
#pragma once

#include "kernels/core/products.h"

namespace ddpm {

namespace kernels {
extern const Kernel<ConvCall> conv_forward, conv_data_gradient, conv_weight_gradient;
extern const Kernel<MatmulCall> matmul;
}  // namespace kernels

const Kernel<ConvCall>& kernel_of(const ConvProblem& problem);
const Kernel<MatmulCall>& kernel_of(const MatmulProblem& problem);

}  // namespace ddpm
