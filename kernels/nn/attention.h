// Attention's kernels. kernels/core/attention.h has their formulas and arguments.
//
// The two passes are chosen as a pair, by a name that both have. The variant "plain" is not listed
// here: it is matrix products around a softmax, in engine/ops/attention_plain.cpp.
#pragma once

#include "kernels/core/attention.h"
#include "kernels/core/kernel.h"

namespace ddpm::kernels {

extern const Kernel<Attention> attention;
extern const Kernel<AttentionBackward> attention_backward;

// out[r] = Σ x[r, c]·y[r, c]
struct RowDots {
  int64_t rows;
  int columns;
  Input x, y;
  float* out;
};
extern const Kernel<RowDots> row_dots;

}  // namespace ddpm::kernels
