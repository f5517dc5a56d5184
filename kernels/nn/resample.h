// Doubling and halving NHWC maps. Bytes: each operand once.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

// Each is the other's transpose, and so its gradient:
//   upsample:    out[2i + a, 2j + b] = scale · x[i, j]
//   downsample:  out[i, j] = scale · Σ x[2i + a, 2j + b]      for a and b in {0, 1}
struct Resample {
  int64_t rows;  // batch × height of the smaller map
  int width;     // of the smaller map
  int channels;
  float scale;
  Input x;
  Output out;
};
extern const Kernel<Resample> upsample;
extern const Kernel<Resample> downsample;

// Nearest ×2 and then a 3×3 convolution is a 4×4 transposed convolution of stride 2, at 4/9 of
// the work, because neighbouring taps read the same pixel. Along each axis,
//   folded[a] = Σ filter[r]  over the r with a + r in {2, 3}.
// `fold_filter` makes folded [in, 4, 4, out] from filter [out, 3, 3, in]. `unfold_filter` is its
// transpose, which carries the gradient back.
struct FoldFilter {
  int out_channels, in_channels;
  Input from;
  Output to;
  bool accumulate = false;  // unfold only, into f32
};
extern const Kernel<FoldFilter> fold_filter;
extern const Kernel<FoldFilter> unfold_filter;

}  // namespace ddpm::kernels
