// A solution to the exercise of the same name.
// scripts/try: --product 64,64,128
#include "../ladder.h"

constexpr int kThreads = kTile * kTile;

__global__ void product(const bf16* x, const bf16* w, bf16* y, int n, int k) {
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int row = threadIdx.x % kTile, column = threadIdx.x / kTile;
  float sum = 0;
  for (int i = 0; i < k; ++i)
    sum += float(x[(top + row) * k + i]) * float(w[(left + column) * k + i]);
  y[(top + row) * n + left + column] = bf16(sum);
}

const bool registered = register_rung<product, kThreads>("naive");
