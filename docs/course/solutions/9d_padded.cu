// A solution to the exercise of the same name.
// scripts/try: --product 64,64,128 --at-most sectors=3000 --at-most conflicts=0
#include "../ladder.h"

constexpr int kThreads = kTile * kTile;

__global__ void product(const bf16* x, const bf16* w, bf16* y, int n, int k) {
  __shared__ float xs[kTile][kTile + 1], ws[kTile][kTile + 1];
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int row = threadIdx.x / kTile, column = threadIdx.x % kTile;
  float sum = 0;
  for (int first = 0; first < k; first += kTile) {
    xs[row][column] = float(x[(top + row) * k + first + column]);
    ws[row][column] = float(w[(left + row) * k + first + column]);
    __syncthreads();  // the tiles are complete
    for (int i = 0; i < kTile; ++i) sum += xs[row][i] * ws[column][i];
    __syncthreads();  // nobody reads them any more
  }
  y[(top + row) * n + left + column] = bf16(sum);
}

const bool registered = register_rung<product, kThreads>("padded");
