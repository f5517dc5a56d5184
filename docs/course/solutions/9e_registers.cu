// A solution to the exercise of the same name.
// scripts/try: --product 64,64,128
// scripts/try: --at-most sectors=3000 --at-most conflicts=0 --at-most instructions=1400000
#include "../ladder.h"

constexpr int kEach = 4, kSide = kTile / kEach;  // a thread computes kEach × kEach results
constexpr int kThreads = kSide * kSide;

__global__ void product(const bf16* x, const bf16* w, bf16* y, int n, int k) {
  __shared__ float xs[kTile][kTile + 1], ws[kTile][kTile + 1];
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  // This thread's results lie kSide rows and kSide columns apart, starting here.
  const int row = threadIdx.x / kSide, column = threadIdx.x % kSide;
  float sums[kEach][kEach] = {};
  for (int first = 0; first < k; first += kTile) {
#pragma unroll
    for (int pass = 0; pass < kTile * kTile / kThreads; ++pass) {
      const int r = threadIdx.x / kTile + pass * (kThreads / kTile), c = threadIdx.x % kTile;
      xs[r][c] = float(x[(top + r) * k + first + c]);
      ws[r][c] = float(w[(left + r) * k + first + c]);
    }
    __syncthreads();  // the tiles are complete
    for (int i = 0; i < kTile; ++i) {
      float a[kEach], b[kEach];
      for (int r = 0; r < kEach; ++r) a[r] = xs[row + r * kSide][i];
      for (int c = 0; c < kEach; ++c) b[c] = ws[column + c * kSide][i];
      for (int r = 0; r < kEach; ++r) {
        for (int c = 0; c < kEach; ++c) sums[r][c] += a[r] * b[c];
      }
    }
    __syncthreads();  // nobody reads them any more
  }
  for (int r = 0; r < kEach; ++r) {
    for (int c = 0; c < kEach; ++c)
      y[(top + row + r * kSide) * n + left + column + c * kSide] = bf16(sums[r][c]);
  }
}

const bool registered = register_rung<product, kThreads>("registers");
