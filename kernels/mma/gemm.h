// The matrix product on tensor cores: c[m × n] = a[m × k] · b[k × n], in bf16 or f16.
//
// A block computes one tile of c, walking along k in steps of 32 or 64. In each step it copies a
// slice of a and one of b into shared memory, and every warp multiplies its part of them into sums
// that stay in registers. A tile of 128 × 128 does 64 FLOPs for each byte that it reads.
//
// Loads run ahead of the arithmetic: copies to shared memory by two steps, in a ring of three
// buffers, and loads of fragments into registers by 16 values of k.
//
// A "product" type defines a and b, so convolutions use this kernel unchanged. A product has
//
//   type                            bf16 or f16
//   left(z), right(z), depth(z)     sources (tile.h) of a and b, and k, for product z of the batch
//   kLeftByDepth, kRightByDepth     whether that source has a row for each k, or a column
//   result, row_at(z, i)            c (result.h), and the offset of its row i or −1
#pragma once

#include "kernels/mma/geometry.h"
#include "kernels/mma/result.h"
#include "kernels/mma/warp_product.h"

namespace ddpm::mma {

constexpr int kStages = kIsTuring ? 2 : 3;  // Turing's third stage is in registers

// One block's tile of kM × kN sums, with steps of kDepth.
template <int kM, int kN, int kDepth, class Product, bool kPacked>
struct BlockProduct {
  static constexpr int kThreads = block_threads(kM, kN);
  using Share =
      WarpProduct<kM, kN, kThreads / kWarp, Product::kLeftByDepth, Product::kRightByDepth>;
  using Left = Slice<kM, kDepth, Product::kLeftByDepth>;
  using Right = Slice<kN, kDepth, Product::kRightByDepth>;
  static constexpr int kStageBytes = Left::kBytes + Right::kBytes;

  // One step's slices on their way to shared memory.
  struct Copies {
    TileCopy<Left, kThreads, kPacked> a;
    TileCopy<Right, kThreads, kPacked> b;
  };

  uint32_t ring;
  int first_row, first_column;
  Share sums = {};

  // A stage is named by its offset in the ring.
  DDPM_DEVICE Left left(int stage) const { return {ring + stage}; }
  DDPM_DEVICE Right right(int stage) const { return {left(stage).end()}; }
  DDPM_DEVICE static int after(int stage) {
    return stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
  }

  // Adds the terms from `first` up to `last`. It also fetches the slices that follow, which are
  // zeros past the end of k: that is cheaper than testing for the end at every step.
  template <class T, class A, class B>
  DDPM_DEVICE void accumulate(const A& a, const B& b, int first, int last) {
    constexpr int kAhead = (kStages - 1) * kDepth;
    int reading = 0, writing = 0;
#pragma unroll 1
    for (int k = first; k < first + kAhead; k += kDepth, writing += kStageBytes) {
      finish(start(a, b, k, writing), writing);
    }
    await_copies<kStages - 2>();
    auto fragments = sums.load(left(reading), right(reading), 0);

#pragma unroll 1
    for (int k = first; k < last; k += kDepth) {
      const Copies copies = start(a, b, k + kAhead, writing);
#pragma unroll
      for (int next = 16; next <= kDepth; next += 16) {
        if (next == kDepth) {
          finish(copies, writing);
          // Now the next step's slices are there, and no warp still reads this step's.
          await_copies<kStages - 2>();
          writing = reading;
          reading = after(reading);
        }
        const auto ahead = sums.load(left(reading), right(reading), next % kDepth);
        sums.template multiply<T>(fragments);
        fragments = ahead;
      }
    }
  }

  template <class A, class B>
  DDPM_DEVICE Copies start(const A& a, const B& b, int k, int stage) const {
    constexpr bool kLeft = Product::kLeftByDepth, kRight = Product::kRightByDepth;
    Copies copies;
    copies.a.start(left(stage), a, kLeft ? k : first_row, kLeft ? first_row : k);
    copies.b.start(right(stage), b, kRight ? k : first_column, kRight ? first_column : k);
    return copies;
  }

  DDPM_DEVICE void finish(const Copies& copies, int stage) const {
    copies.a.finish(left(stage));
    copies.b.finish(right(stage));
    commit_copies();
  }
};

// With split sums, each part goes to its own matrix in `parts`, in fp32.
template <int kM, int kN, int kDepth, class Product, bool kPacked = true>
__global__ void __launch_bounds__(block_threads(kM, kN), 256 / block_threads(kM, kN))
    gemm(const __grid_constant__ Product product, const Geometry g, float* parts) {
  // Turing's shared memory has no room for the deep tiles, so it never launches them.
  if constexpr (!kIsTuring || kDepth == kStepDepth) {
    extern __shared__ __align__(128) Half tile_memory[];
    await_earlier_kernels();

    // Neighbouring blocks share their rows of a, which the later block finds in the L2 cache.
    const unsigned across = ceil_div(g.n, kN), down = ceil_div(g.m, kM);
    const unsigned tile = blockIdx.x % (across * down), layer = blockIdx.x / (across * down);
    const int z = layer % g.batch, part = layer / g.batch, depth = product.depth(z);
    const int row = tile / across * kM, column = tile % across * kN;
    BlockProduct<kM, kN, kDepth, Product, kPacked> block = {shared_address(tile_memory), row,
                                                            column};
    with_half_type(product.type, [&](auto half) {
      block.template accumulate<decltype(half)>(
          product.left(z), product.right(z), g.start_of(part, depth), g.start_of(part + 1, depth));
    });

    await_copies<0>();  // the slices' memory is free
    const bool is_split = g.splits > 1;
    const Result result = is_split ? Result{{parts}, g.n, g.n % 8 == 0} : product.result;
    block.sums.write(tile_memory, result, column, [&](int i) -> int {
      if (row + i >= g.m) return -1;
      return is_split ? (layer * g.m + row + i) * g.n : product.row_at(z, row + i);
    });
  }
}

// Adds the parts in a fixed order. Atomic adds would save this launch, and make the rounding depend
// on timing.
template <int V, class Product>
__global__ void __launch_bounds__(256)
    add_parts(const __grid_constant__ Product product, const Geometry g, const float* parts) {
  await_earlier_kernels();
  const int size = g.batch * g.m * g.n, at = (blockIdx.x * blockDim.x + threadIdx.x) * V;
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

// Besides the square and the deep tiles, a product may be compiled for one of kNarrowM × kNarrowN.
template <int kNarrowM = 64, int kNarrowN = 64, class Product>
void launch_gemm(Device& device, const Product& product, Geometry g, void* workspace) {
  auto* kernel = gemm<64, 64, 32, Product>;
  if (!g.is_packed) {
    // Gathering dominates the time, so one tile size is enough. All sizes give the same bits.
    kernel = gemm<64, 64, 32, Product, false>;
    g.tile_m = g.tile_n = 64;
  } else if (g.tile_k == 64) {
    kernel = g.tile_m == 256 ? gemm<256, 128, 64, Product> : gemm<128, 128, 64, Product>;
  } else if (g.tile_m != g.tile_n) {
    kernel = gemm<kNarrowM, kNarrowN, 32, Product>;
  } else if (g.tile_m == 128) {
    kernel = gemm<128, 128, 32, Product>;
  }
  auto* parts = static_cast<float*>(workspace);
  const size_t shared_bytes = g.shared_bytes(detail::compiled_capability(device));
  launch_kernel(device, kernel, {g.blocks(), block_threads(g.tile_m, g.tile_n), shared_bytes},
                product, g, parts);
  if (g.splits == 1) return;
  const int pack = product.result.is_packed ? 4 : 1;
  launch_kernel(device, pack == 4 ? add_parts<4, Product> : add_parts<1, Product>,
                {ceil_div(g.batch * g.m * g.n / pack, 256)}, product, g, parts);
}

}  // namespace ddpm::mma
