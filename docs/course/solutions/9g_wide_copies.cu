// A solution to the exercise of the same name.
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
    const int r = threadIdx.x / 4, c = threadIdx.x % 4 * 8;
    *reinterpret_cast<uint4*>(&xs[r][c]) =
        *reinterpret_cast<const uint4*>(&x[(top + r) * k + first + c]);
    *reinterpret_cast<uint4*>(&ws[r][c]) =
        *reinterpret_cast<const uint4*>(&w[(left + r) * k + first + c]);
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
