// Small products of layers' weights, many to a launch, in fp32.
//
// A layer y = W·x + b counts as the matrix [W | b], which has one column more than W. Each product
// gives such a layer:      [W | b] = alpha·left·right + [0 | addend]
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

// [weight | bias], or only the weight, or the transpose of either. It is zero beyond its edges.
struct AffineMatrix {
  const float *weight, *bias;
  int rows, columns;  // of the weight
  bool has_bias, transposed;

  DDPM_BOTH int used_columns() const { return transposed ? rows : columns + (has_bias ? 1 : 0); }
  DDPM_BOTH float at(int i, int j) const {
    const int row = transposed ? j : i, column = transposed ? i : j;
    if (row >= rows) return 0;
    if (column < columns) return weight[row * columns + column];
    return has_bias && column == columns ? bias[row] : 0;
  }
};

struct AffineProduct {
  AffineMatrix left, right;
  const float* addend;  // or null
  float alpha;
  int rows, columns;    // of the resulting weight
  Output weight, bias;  // either may be null
  bool adds_to_weight, adds_to_bias;
};

struct AffineProducts {
  static constexpr int kMostProducts = 24;  // a kernel's arguments have 4 KiB

  int count = 0;
  AffineProduct products[kMostProducts];
};
extern const Kernel<AffineProducts> affine_products;

}  // namespace ddpm::kernels
