// From a warp's sums to device memory: c = alpha · sums + bias[column] + addend.
//
// mma leaves a lane only pairs of neighbours. So the warp passes its sums through shared memory,
// and each lane comes away with eight, to be written as 16 bytes.
#pragma once

#include "kernels/mma/instructions.h"

namespace ddpm::mma {

// Both addends are optional, and have c's type. `addend` has its layout too, and may be c itself.
struct Result {
  Output c;
  int columns;
  bool is_packed;  // rows start on 16 bytes, and the columns divide by 8
  float alpha = 1;
  const void *bias = nullptr, *addend = nullptr;

  // `row` is the offset of a row's first value.
  template <int V>
  DDPM_DEVICE Pack<V> read_addend(int row, int column) const {
    return addend ? load<V>(Input{addend, c.type}, row + column) : Pack<V>{};
  }
  template <int V>
  DDPM_DEVICE Pack<V> read_bias(int column) const {
    return bias ? load<V>(Input{bias, c.type}, column) : Pack<V>{};
  }
  template <int V>
  DDPM_DEVICE void write(int row, int column, const Pack<V>& sums) const {
    const Pack<V> shift = read_bias<V>(column), other = read_addend<V>(row, column);
    store(c, row + column,
          pack_of<V>([&](int i) { return alpha * sums[i] + shift[i] + other[i]; }));
  }
};

// 16 rows of kColumns sums on their way out, in memory of the warp's own.
template <int kColumns>
struct Strip {
  static constexpr int kStride = kColumns + 8, kFloats = 16 * kStride;

  float* values;
  unsigned lane;

  // A row has the first four of every eight columns, then a gap, then the other four. So neither
  // the writing nor the reading meets a bank conflict.
  DDPM_DEVICE float* at(unsigned row, unsigned column) const {
    return values + row * kStride + column / 4 % 2 * (kStride / 2) + column / 8 * 4 + column % 4;
  }

  // `blocks` are kColumns / 16 blocks side by side. `row_at(r)` is the offset in c of the strip's
  // row r, or negative if c has no such row.
  template <class RowAt>
  DDPM_DEVICE void drain(const Sums* blocks, const Result& result, int first_column,
                         RowAt&& row_at) const {
    __syncwarp();
#pragma unroll
    for (int block = 0; block < kColumns / 16; ++block) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        *reinterpret_cast<float2*>(at(Sums::row(i, lane), 16 * block + Sums::column(i, lane))) = {
            blocks[block].values[i], blocks[block].values[i + 1]};
      }
    }
    __syncwarp();
    if (result.is_packed) return write_packs(result, first_column, row_at);
    const int width = lesser(kColumns, result.columns - first_column);
#pragma unroll 1
    for (int i = lane; i < 16 * width; i += kWarp) {
      const int row = row_at(i / width);
      if (row >= 0) result.write<1>(row, first_column + i % width, {*at(i / width, i % width)});
    }
  }

 private:
  template <class RowAt>
  DDPM_DEVICE void write_packs(const Result& result, int first_column, RowAt& row_at) const {
    constexpr int kLanesInRow = kColumns / 8, kRowsAtOnce = kWarp / kLanesInRow;
    constexpr int kCount = 16 / kRowsAtOnce;
    const int own = lane % kLanesInRow * 8, column = first_column + own;
    if (column >= result.columns) return;
    const auto own_row = [&](int i) { return lane / kLanesInRow + i * kRowsAtOnce; };
    // All reads come first: a compiler will not move one above a write.
    int rows[kCount];
    Pack<8> others[kCount];
    const Pack<8> shift = result.read_bias<8>(column);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      rows[i] = row_at(own_row(i));
      others[i] = rows[i] >= 0 ? result.read_addend<8>(rows[i], column) : Pack<8>{};
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Pack<4> low = load<4>(at(own_row(i), own)), high = load<4>(at(own_row(i), own + 4));
      const Pack<8> out = pack_of<8>([&](int j) {
        return result.alpha * (j < 4 ? low[j % 4] : high[j % 4]) + shift[j] + others[i][j];
      });
      if (rows[i] >= 0) store(result.c, rows[i] + column, out);
    }
  }
};

}  // namespace ddpm::mma
