#include "kernels/cpu/winograd/small_product.h"

namespace ddpm::cpu::winograd {
namespace {

// The product at one position.
struct SmallProduct {
  int64_t rows, depth;
  const float* a;
  int64_t a_row_stride, a_depth_stride;
  const float* b;
  int64_t b_row_stride;
  float* c;
  int64_t c_row_stride;
  bool accumulate;
  Prefetcher& prefetcher;
};

// Each step loads `vectors` of b and `rows` numbers of a, and makes rows × vectors multiply-adds.
template <int rows, int vectors>
DDPM_INLINE void multiply_block(const SmallProduct& product, int64_t row, int64_t column) {
  const float* a = product.a + row * product.a_row_stride;
  const float* b = product.b + column;
  float* c = product.c + row * product.c_row_stride + column;
  const int64_t c_row_stride = product.c_row_stride;

  Floats sums[rows][vectors] = {};
  for (int64_t step = 0; step < product.depth; ++step) {
    Floats b_row[vectors];
    DDPM_UNROLL_FULLY
    for (int j = 0; j < vectors; ++j) {
      b_row[j] = load_vector(b + step * product.b_row_stride + j * kVectorWidth);
    }
    DDPM_UNROLL_FULLY
    for (int i = 0; i < rows; ++i) {
      const float factor = a[i * product.a_row_stride + step * product.a_depth_stride];
      DDPM_UNROLL_FULLY
      for (int j = 0; j < vectors; ++j) sums[i][j] += factor * b_row[j];
    }
  }

  const bool accumulate = product.accumulate;
  DDPM_UNROLL_FULLY
  for (int i = 0; i < rows; ++i) {
    DDPM_UNROLL_FULLY
    for (int j = 0; j < vectors; ++j) {
      float* to = c + i * c_row_stride + j * kVectorWidth;
      store_vector(to, accumulate ? load_vector(to) + sums[i][j] : sums[i][j]);
    }
  }
}

// Takes blocks of `rows` while they fit, then smaller ones.
template <int rows, int vectors>
void multiply_panel(const SmallProduct& product, int64_t row, int64_t column) {
  for (; row + rows <= product.rows; row += rows) {
    product.prefetcher.step();
    multiply_block<rows, vectors>(product, row, column);
  }
  if constexpr (rows > 1) {
    if (row < product.rows) multiply_panel<(rows + 1) / 2, vectors>(product, row, column);
  }
}

}  // namespace

void multiply_positions(int64_t rows, int64_t columns, int64_t depth, const PositionOperand& a,
                        const PositionOperand& b, const PositionOperand& c, bool accumulate,
                        Prefetcher& prefetcher) {
  for (int position = 0; position < kPositions; ++position) {
    const SmallProduct product{.rows = rows,
                               .depth = depth,
                               .a = a.data + position * a.layout.position_stride,
                               .a_row_stride = a.transposed ? 1 : a.layout.row_stride,
                               .a_depth_stride = a.transposed ? a.layout.row_stride : 1,
                               .b = b.data + position * b.layout.position_stride,
                               .b_row_stride = b.layout.row_stride,
                               .c = c.data + position * c.layout.position_stride,
                               .c_row_stride = c.layout.row_stride,
                               .accumulate = accumulate,
                               .prefetcher = prefetcher};
    for (int64_t column = 0; column < columns; column += kPanelWidth) {
      if (columns - column > kVectorWidth) {
        multiply_panel<kBlockRows, 2>(product, 0, column);
      } else {
        multiply_panel<kBlockRows, 1>(product, 0, column);
      }
    }
  }
}

}  // namespace ddpm::cpu::winograd
