// Rung g: copy 16 bytes with each instruction, instead of 2.
// scripts/try: --product 64,64,128
// scripts/try: --at-most sectors=3500 --at-most requests=300 --at-most instructions=140000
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
    // Here. A tile is 128 pieces of 16 bytes, and there are 128 threads, so no loop is needed. Cast
    // both addresses to pointers to uint4, which is a struct of 16 bytes, and assign.
#pragma unroll
    for (int pass = 0; pass < kTile * kTile / kThreads; ++pass) {
      const int r = threadIdx.x / kTile + pass * (kThreads / kTile), c = threadIdx.x % kTile;
      xs[r][c] = x[(top + r) * k + first + c];
      ws[r][c] = w[(left + r) * k + first + c];
    }
    __syncthreads();  // the tiles are complete
    for (int i = 0; i < kTile; i += 16) {
      const Fragment a = load_fragment(&xs[row + lane % 16][i + lane / 16 * 8]);
      const Fragment b = load_fragment(&ws[column + lane % 16][i + lane / 16 * 8]);
      multiply_add(sums, a, b);
    }
    __syncthreads();  // nobody reads them any more
  }
  for (int s = 0; s < 8; ++s)
    y[(top + row + row_of_sum(lane, s)) * n + left + column + column_of_sum(lane, s)] =
        bf16(sums[s]);
}

const bool registered = register_rung<product, kThreads>("wide_copies");
