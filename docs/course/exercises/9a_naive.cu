// Rung a: one thread for each result. y[i, j] = Σ x[i, ·]·w[j, ·], and all three are row-major.
// scripts/try: --product 64,64,128
#include "../ladder.h"

constexpr int kThreads = kTile * kTile;

__global__ void product(const bf16* x, const bf16* w, bf16* y, int n, int k) {
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int row = threadIdx.x % kTile, column = threadIdx.x / kTile;
  float sum = 0;
  // Here. Add up the k products of row `top + row` of x and row `left + column` of w. A row of
  // either has k values. float(value) converts a bf16.
  y[(top + row) * n + left + column] = bf16(sum);
}

const bool registered = register_rung<product, kThreads>("naive");
