// A warp's share of the product of two tiles in shared memory.
#pragma once

#include "kernels/mma/result.h"
#include "kernels/mma/tile.h"

namespace ddpm::mma {

// An operand's tile: kOuter rows (left operand) or columns (right), by kDepth values of k.
template <int kOuter, int kDepth, bool kByDepth>
using Slice = std::conditional_t<kByDepth, Tile<kDepth, kOuter>, Tile<kOuter, kDepth>>;

// Squarer shares load fewer fragments for the same arithmetic. This is the squarest that halving
// the longer side gives.
constexpr int warps_across(int rows, int columns, int warps) {
  if (warps == 1) return 1;
  return columns > rows ? 2 * warps_across(rows, columns / 2, warps / 2)
                        : warps_across(rows / 2, columns, warps / 2);
}

// kWarps warps share kM × kN sums. Each keeps kRows × kColumns blocks of 16 × 16 in its registers.
template <int kM, int kN, int kWarps, bool kLeftByDepth, bool kRightByDepth,
          int kWarpsAcross = warps_across(kM, kN, kWarps)>
struct WarpProduct {
  static constexpr int kRows = kM / 16 / (kWarps / kWarpsAcross), kColumns = kN / 16 / kWarpsAcross;
  using Staging = Strip<lesser(16 * kColumns, 64)>;
  static constexpr size_t kStagingBytes = kWarps * Staging::kFloats * sizeof(float);

  // What the warp needs of both operands for 16 values of k.
  struct Fragments {
    Fragment a[kRows], b[kColumns];
  };

  Sums blocks[kRows][kColumns];

  DDPM_DEVICE static int first_row(unsigned of = warp()) {
    return of % kWarps / kWarpsAcross * 16 * kRows;
  }
  DDPM_DEVICE static int first_column(unsigned of = warp()) {
    return of % kWarpsAcross * 16 * kColumns;
  }

  template <class Left>
  DDPM_DEVICE static void load_left(Fragments& into, Left left, int k) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      into.a[i] = left.template fragment<Side::left, kLeftByDepth>(first_row(), 16 * i, k);
    }
  }

  template <class Left, class Right>
  DDPM_DEVICE static Fragments load(Left left, Right right, int k) {
    Fragments loaded;
    load_left(loaded, left, k);
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      loaded.b[j] = right.template fragment<Side::right, kRightByDepth>(first_column(), 16 * j, k);
    }
    return loaded;
  }

  // Each fragment is loaded once, and used for a whole row or column of the warp's blocks.
  template <class T>
  DDPM_DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j)
        multiply_add<T>(blocks[i][j], fragments.a[i], fragments.b[j]);
    }
  }

  // Adds the product of two whole tiles.
  template <class T, class Left, class Right>
  DDPM_DEVICE void add(Left left, Right right) {
    constexpr int kDepth = kLeftByDepth ? Left::kRows : Left::kColumns;
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) multiply<T>(load(left, right, k));
  }

  // Calls `use(i, j)` for each of the warp's blocks.
  template <class Use>
  DDPM_DEVICE static void each_block(Use&& use) {
#pragma unroll
    for (int block = 0; block < kRows * kColumns; ++block) use(block / kColumns, block % kColumns);
  }

  // Rounds the sums into a tile, for another product to read.
  template <class T>
  DDPM_DEVICE void store(Tile<kM, kN> tile) const {
    const uint32_t own = tile.chunk(first_row() + lane() / 4, first_column() / 8) + lane() % 4 * 4;
    each_block([&](int i, int j) {
      const Fragment rounded = blocks[i][j].template as_left_operand<T>();
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        store_pair(tile.moved(own, 16 * i + e % 2 * 8, 2 * j + e / 2), rounded.pairs[e]);
      }
    });
  }

  // Stages through kStagingBytes of shared memory. `row_at(i)` is the result's offset for tile
  // row i, or negative if there is no such row.
  template <class RowAt>
  DDPM_DEVICE void write(Half* shared, const Result& result, int column, RowAt&& row_at) const {
    const unsigned thread = thread_now(), own_warp = thread / kWarp;
    const Staging strip = {reinterpret_cast<float*>(shared) + own_warp * Staging::kFloats,
                           thread % kWarp};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; j += 4) {
        strip.drain(blocks[i] + j, result, column + first_column(own_warp) + 16 * j,
                    [&](int row) { return row_at(first_row(own_warp) + 16 * i + row); });
      }
    }
  }
};

}  // namespace ddpm::mma
