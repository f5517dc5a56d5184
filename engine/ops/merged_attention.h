// Attention with one head, in two projections instead of four.
//
// A score is x·Wqᵀ·Wk·xᵀ, and the result is p·x·Wvᵀ·Woᵀ. So Wkᵀ·Wq and Wo·Wv are multiplied first,
// and x itself serves as both keys and values. The keys' bias drops out, since it adds the same to
// all of a row's scores. The values' bias passes through, since a row of p adds up to 1.
#pragma once

#include <vector>

#include "engine/tensor.h"

namespace ddpm {

// [3·width, channels] for q, k and v, and [channels, width].
struct AttentionWeights {
  Tensor qkv_weight, qkv_bias, out_weight, out_bias;
};

struct MergedProjections {
  AttentionWeights from;
  Tensor query_weight, query_bias, out_weight, out_bias;  // in the activations' type
};

// One launch for a whole network's layers.
std::vector<MergedProjections> merge_projections(const std::vector<AttentionWeights>& layers,
                                                 DType type);

// out(attention(qkv(x), 1)) + residual. Gradients reach the weights that were merged.
Tensor merged_attention(const Tensor& x, const MergedProjections& merged, const Tensor& residual);

}  // namespace ddpm
