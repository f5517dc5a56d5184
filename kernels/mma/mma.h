// The variant "mma": the project's own tensor-core kernels, in bf16 and f16. Read instructions.h,
// tile.h and gemm.h first. matmul.cu, convolution.cu and the attention are built from those.
#pragma once

#include "kernels/core/attention.h"
#include "kernels/core/products.h"

namespace ddpm::mma {

bool serves(const Device& device, const MatmulCall& call);
Offer<MatmulCall> offer(Device& device, const MatmulCall& call);

bool serves(const Device& device, const ConvCall& call);
Offer<ConvCall> offer(Device& device, const ConvCall& call);

bool serves(const Device& device, const kernels::AttentionShape& shape);
void attention(Device& device, const kernels::Attention& args);
void attention_backward(Device& device, const kernels::AttentionBackward& args);

}  // namespace ddpm::mma
