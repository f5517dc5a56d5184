// out[Σ iₖ·out_stride[k]] = x[Σ iₖ·x_stride[k]], for every index i within `sizes`.
// It transposes, slices, concatenates and, with a stride of 0 in x, broadcasts.
// Bytes: what it copies, once each way.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

struct CopyAxis {
  uint32_t size = 1, x_stride = 0, out_stride = 0;
};

struct StridedCopy {
  static constexpr int kMostAxes = 6;

  int rank;
  CopyAxis axes[kMostAxes];  // the fastest first
  uint32_t x_first, out_first;
  Input x;
  Output out;
};
extern const Kernel<StridedCopy> strided_copy;

}  // namespace ddpm::kernels
