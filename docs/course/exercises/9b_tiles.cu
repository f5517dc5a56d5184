// Rung b: load each value once for the whole block, into shared memory.
// scripts/try: --product 64,64,128 --at-most sectors=40000
#include "../ladder.h"

constexpr int kThreads = kTile * kTile;

__global__ void product(const bf16* x, const bf16* w, bf16* y, int n, int k) {
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int row = threadIdx.x % kTile, column = threadIdx.x / kTile;
  float sum = 0;
  // Here. Declare two __shared__ float arrays of kTile × kTile, and walk along k in steps of kTile.
  // In each step, every thread copies element [row][column] of both tiles, and then adds its kTile
  // products from them. You need two barriers, and the simulator tells you if one is missing.
  for (int i = 0; i < k; ++i)
    sum += float(x[(top + row) * k + i]) * float(w[(left + column) * k + i]);
  y[(top + row) * n + left + column] = bf16(sum);
}

const bool registered = register_rung<product, kThreads>("tiles");
