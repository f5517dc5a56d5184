// Rung f: let tensor cores do the multiplications. The tiles are now bf16, and each thread has the
// eight sums that mma.sync will give it. Those changes are filled in for you.
// scripts/try: --product 64,64,128
// scripts/try: --at-most sectors=3500 --at-most conflicts=0 --at-most instructions=300000
#include "../ladder.h"

constexpr int kThreads = 4 * 32;  // four warps, each with 16 × 16 of the results

__global__ void product(const bf16* x, const bf16* w, bf16* y, int n, int k) {
  // ldmatrix needs rows that start on 16 bytes, so the padding is 8 values.
  __shared__ __align__(16) bf16 xs[kTile][kTile + 8], ws[kTile][kTile + 8];
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int row = warp / 2 * 16, column = warp % 2 * 16;  // the corner of this warp's results
  float sums[8] = {};
  for (int first = 0; first < k; first += kTile) {
#pragma unroll
    for (int pass = 0; pass < kTile * kTile / kThreads; ++pass) {
      const int r = threadIdx.x / kTile + pass * (kThreads / kTile), c = threadIdx.x % kTile;
      xs[r][c] = x[(top + r) * k + first + c];
      ws[r][c] = w[(left + r) * k + first + c];
    }
    __syncthreads();  // the tiles are complete
    // Here. Replace these loops by one that takes 16 values of i at a time. In each turn, call
    // `load_fragment` once for each tile, and then `multiply_add`. Both are in ladder.h.
    for (int i = 0; i < kTile; ++i) {
      for (int s = 0; s < 8; ++s)
        sums[s] +=
            float(xs[row + row_of_sum(lane, s)][i]) * float(ws[column + column_of_sum(lane, s)][i]);
    }
    __syncthreads();  // nobody reads them any more
  }
  for (int s = 0; s < 8; ++s)
    y[(top + row + row_of_sum(lane, s)) * n + left + column + column_of_sum(lane, s)] =
        bf16(sums[s]);
}

const bool registered = register_rung<product, kThreads>("tensor_cores");
