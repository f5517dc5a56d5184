// The innermost product of the CPU's convolutions and matrix products. Its operands are words that
// are in the cache, and a block of its sums stays in registers.
#pragma once

#include "kernels/cpu/prefetcher.h"
#include "kernels/cpu/words.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {

// A block of sums of this size leaves a few registers for the operands.
constexpr int kBlockRows = 6, kBlockVectors = kVectorRegisters == 32 ? 4 : 2;
constexpr int kPanelWidth = kBlockVectors * kVectorWidth;

// c[rows × columns] = a[rows × depth] · b[depth × columns], added to the old c if `accumulate`.
// The rows of b and c are whole vectors. The depth and the strides count words.
struct SmallProduct {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row_stride, a_depth_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool accumulate;
};

// Each step loads kVectors of b and kRows words of a, and makes kRows × kVectors multiply-adds.
template <class Word, int kRows, int kVectors>
DDPM_INLINE void multiply_block(const SmallProduct& product, int64_t row, int64_t column) {
  const float *a = product.a + row * product.a_row_stride, *b = product.b + column;
  Floats sums[kRows][kVectors] = {};
  int64_t steps = product.depth;
  do {
    Floats b_row[kVectors];
    DDPM_UNROLL_FULLY
    for (int j = 0; j < kVectors; ++j) b_row[j] = load_vector(b + j * kVectorWidth);
    DDPM_UNROLL_FULLY
    for (int i = 0; i < kRows; ++i) {
      float word;
      std::memcpy(&word, a + i * product.a_row_stride, sizeof word);  // it may be two bf16
      DDPM_UNROLL_FULLY
      for (int j = 0; j < kVectors; ++j)
        sums[i][j] = Word::multiply_add(sums[i][j], broadcast(word), b_row[j]);
    }
    a += product.a_depth_stride;
    b += product.b_stride;
  } while (--steps > 0);

  const int64_t c_stride = product.c_stride;
  float* c = product.c + row * c_stride + column;
  const auto store_all = [&](bool accumulate) DDPM_INLINE_LAMBDA {
    DDPM_UNROLL_FULLY
    for (int i = 0; i < kRows; ++i) {
      DDPM_UNROLL_FULLY
      for (int j = 0; j < kVectors; ++j) {
        float* to = c + i * c_stride + j * kVectorWidth;
        store_vector(to, accumulate ? load_vector(to) + sums[i][j] : sums[i][j]);
      }
    }
  };
  product.accumulate ? store_all(true) : store_all(false);
}

// Takes blocks of kRows while they fit, and then smaller ones.
template <class Word, int kRows, int kVectors>
void multiply_rows(const SmallProduct& product, int64_t row, int64_t column, Prefetcher& ahead) {
  for (; row + kRows <= product.rows; row += kRows) {
    ahead.step();
    multiply_block<Word, kRows, kVectors>(product, row, column);
  }
  if constexpr (kRows > 1) {
    constexpr int kFewer = kRows > 4 ? 4 : kRows / 2;
    if (row < product.rows) multiply_rows<Word, kFewer, kVectors>(product, row, column, ahead);
  }
}

template <class Word, int kVectors = kBlockVectors>
DDPM_INLINE void multiply(const SmallProduct& product, Prefetcher& ahead, int64_t column = 0) {
  constexpr int kRows = kVectors == kBlockVectors ? kBlockRows : 8;
  for (; column + (kVectors - 1) * kVectorWidth < product.columns;
       column += kVectors * kVectorWidth)
    multiply_rows<Word, kRows, kVectors>(product, 0, column, ahead);
  if constexpr (kVectors > 1) multiply<Word, kVectors / 2>(product, ahead, column);
}

// About how often that calls `ahead.step()`.
inline int64_t count_blocks(int64_t rows, int64_t columns) {
  return ceil_div(rows, columns < kPanelWidth ? 8 : kBlockRows) * ceil_div(columns, kPanelWidth);
}

}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
