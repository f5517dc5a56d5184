// The matrix product on tensor cores: c[m × n] = a[m × k] · b[k × n], in bf16 or f16.
//
// A block of four warps makes one tile of c. It walks along k, 32 at a step. For each step it
// copies a slice of a and one of b into shared memory, and every warp multiplies its part of them
// into sums that stay in registers. A tile of 128 × 128 does 64 FLOPs for each byte that it reads.
//
// The copies run two steps ahead of the arithmetic, in a ring of three buffers.
//
// What a and b are is up to a "product", so convolutions use this kernel as it stands. It has
//
//   type                            bf16 or f16
//   left(z), right(z)               sources (tile.h) of a and b, for product z of the batch
//   kLeftByDepth, kRightByDepth     whether that source has a row for each k, or a column
//   result, row_at(z, i)            c (result.h), and the offset of its row i or −1
#pragma once

#include "kernels/mma/geometry.h"
#include "kernels/mma/result.h"
#include "kernels/mma/tile.h"

namespace ddpm::mma {

constexpr int kThreads = 4 * kWarp;
constexpr int kStages = kIsTuring ? 2 : 3;  // Turing's third is in registers

template <int kOuter, bool kByDepth>
using Slice = std::conditional_t<kByDepth, Tile<kStepDepth, kOuter>, Tile<kOuter, kStepDepth>>;

// One block's tile of kM × kN sums, of which each warp has kWarpM × kWarpN.
template <int kM, int kN, class Product>
struct BlockProduct {
  static constexpr int kWarpsAcross = kM == kN ? 2 : kM < kN ? 4 : 1;
  static constexpr int kWarpM = kM / (4 / kWarpsAcross), kWarpN = kN / kWarpsAcross;
  using Left = Slice<kM, Product::kLeftByDepth>;
  using Right = Slice<kN, Product::kRightByDepth>;
  static constexpr int kStageSize = Left::kSize + Right::kSize;

  Half* shared;
  int first_row, first_column;
  Sums sums[kWarpM / 16][kWarpN / 16] = {};

  DDPM_DEVICE static int warp_row() { return warp() / kWarpsAcross * kWarpM; }
  DDPM_DEVICE static int warp_column() { return warp() % kWarpsAcross * kWarpN; }
  DDPM_DEVICE Left left(unsigned step) const { return {shared + step % kStages * kStageSize}; }
  DDPM_DEVICE Right right(unsigned step) const { return {left(step).values + Left::kSize}; }

  // Adds the terms of steps [first, last).
  DDPM_DEVICE void accumulate(const Product& product, int z, int first, int last) {
    const auto a = product.left(z);
    const auto b = product.right(z);
    constexpr int kAhead = kStages - 1;
#pragma unroll 1
    for (int step = first - kAhead; step < last; ++step) {
      // Now this step's slices are there, and no warp still reads the last step's.
      await_copies<kAhead - 1>();
      TileCopy<Left, kThreads> copy_of_a;
      TileCopy<Right, kThreads> copy_of_b;
      const int next = step + kAhead;
      if (next < last) {
        start<Product::kLeftByDepth>(copy_of_a, left(next), a, first_row, next);
        start<Product::kRightByDepth>(copy_of_b, right(next), b, first_column, next);
      }
      commit_copies();
      if (step >= first) {
        with_half_type(product.type, [&](auto half) { multiply<decltype(half)>(step); });
      }
      copy_of_a.finish(left(next));
      copy_of_b.finish(right(next));
    }
  }

  template <bool kByDepth, class Copy, class Tile, class Source>
  DDPM_DEVICE static void start(Copy& copy, Tile tile, const Source& source, int outer, int step) {
    const int depth = step * kStepDepth;
    copy.start(tile, source, kByDepth ? depth : outer, kByDepth ? outer : depth);
  }

  // Each fragment is loaded once, and used for a whole row or column of the warp's blocks.
  template <class T>
  DDPM_DEVICE void multiply(int step) {
#pragma unroll
    for (int k = 0; k < kStepDepth; k += 16) {
      Fragment b[kWarpN / 16];
#pragma unroll
      for (int j = 0; j < kWarpN / 16; ++j) {
        b[j] = right(step).template fragment<Side::right, Product::kRightByDepth>(
            warp_column() + 16 * j, k);
      }
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i) {
        const Fragment a =
            left(step).template fragment<Side::left, Product::kLeftByDepth>(warp_row() + 16 * i, k);
#pragma unroll
        for (int j = 0; j < kWarpN / 16; ++j) multiply_add<T>(sums[i][j], a, b[j]);
      }
    }
  }

  template <class RowAt>
  DDPM_DEVICE void write(const Result& result, RowAt&& row_at) const {
    using Staging = Strip<kWarpN>;
    static_assert(4 * Staging::kFloats * sizeof(float) <= kStages * kStageSize * sizeof(Half));
    await_copies<0>();  // the slices' memory is free
    const Staging strip = {reinterpret_cast<float*>(shared) + warp() * Staging::kFloats};
#pragma unroll
    for (int i = 0; i < kWarpM / 16; ++i) {
      strip.drain(sums[i], result, first_column + warp_column(),
                  [&](int row) { return row_at(first_row + warp_row() + 16 * i + row); });
    }
  }
};

// With split sums, each part goes to its own matrix in `parts`, in fp32.
template <int kM, int kN, class Product>
__global__ void __launch_bounds__(kThreads, 2)
    gemm(const __grid_constant__ Product product, const Geometry g, float* parts) {
  using Work = BlockProduct<kM, kN, Product>;
  __shared__ __align__(128) Half shared[kStages * Work::kStageSize];

  // Neighbouring blocks share their rows of a, which the second finds in the L2 cache.
  const unsigned across = ceil_div(g.n, kN), down = ceil_div(g.m, kM);
  const unsigned tile = blockIdx.x % (across * down), layer = blockIdx.x / (across * down);
  const int z = layer % g.batch, part = layer / g.batch;
  Work work = {shared, static_cast<int>(tile / across * kM), static_cast<int>(tile % across * kN)};
  work.accumulate(product, z, g.first_step_of(part), g.first_step_of(part + 1));

  const bool is_split = g.splits > 1;
  work.write(is_split ? Result{{parts}, g.n, g.n % 8 == 0} : product.result, [&](int i) -> int {
    if (i >= g.m) return -1;
    return is_split ? (layer * g.m + i) * g.n : product.row_at(z, i);
  });
}

// Adds the parts in a fixed order. Atomic adds would save this launch, and make the rounding depend
// on timing.
template <int V, class Product>
__global__ void __launch_bounds__(kThreads)
    add_parts(const __grid_constant__ Product product, const Geometry g, const float* parts) {
  const int size = g.batch * g.m * g.n, at = (blockIdx.x * kThreads + threadIdx.x) * V;
  if (at >= size) return;
  Pack<V> total{};
#pragma unroll 4
  for (int part = 0; part < g.splits; ++part) {
    const Pack<V> sums = load<V>(parts + part * size + at);
    total = pack_of<V>([&](int i) { return total[i] + sums[i]; });
  }
  const int row = product.row_at(at / g.n / g.m, at / g.n % g.m);
  if (row >= 0) product.result.write(row, at % g.n, total);
}

// Besides the two square tiles, a product may be compiled for one of kNarrowM × kNarrowN.
template <int kNarrowM = 0, int kNarrowN = 0, class Product>
void launch_gemm(Device& device, const Product& product, const Geometry& g, void* workspace) {
  auto* stream = static_cast<cudaStream_t>(device.stream());
  auto* parts = static_cast<float*>(workspace);
  const auto blocks = static_cast<unsigned>(g.blocks());
  if (g.tile_m != g.tile_n) {
    if constexpr (kNarrowM > 0) {
      gemm<kNarrowM, kNarrowN><<<blocks, kThreads, 0, stream>>>(product, g, parts);
    }
  } else if (g.tile_m == 128) {
    gemm<128, 128><<<blocks, kThreads, 0, stream>>>(product, g, parts);
  } else {
    gemm<64, 64><<<blocks, kThreads, 0, stream>>>(product, g, parts);
  }
  detail::check_launch(cudaGetLastError());
  if (g.splits == 1) return;
  const int size = g.batch * g.m * g.n;
  if (product.result.is_packed) {
    add_parts<4><<<ceil_div(size / 4, kThreads), kThreads, 0, stream>>>(product, g, parts);
  } else {
    add_parts<1><<<ceil_div(size, kThreads), kThreads, 0, stream>>>(product, g, parts);
  }
  detail::check_launch(cudaGetLastError());
}

}  // namespace ddpm::mma
