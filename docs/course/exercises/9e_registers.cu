// Rung e: give each thread 4 × 4 results, so that it uses each value that it loads four times.
// The new indices are filled in for you.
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
    // Here. The results are still computed one after another, with two loads for each term. Make
    // the loop over i the outer one. Inside it, load kEach values from each tile into two small
    // arrays, and add all their products. The pragma can then go.
    for (int r = 0; r < kEach; ++r) {
      for (int c = 0; c < kEach; ++c) {
#pragma unroll 8
        for (int i = 0; i < kTile; ++i)
          sums[r][c] += xs[row + r * kSide][i] * ws[column + c * kSide][i];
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
