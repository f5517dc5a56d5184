// Our matrices are row-major; BLAS and cuBLASLt take column-major ones.
//
// The bytes of a row-major matrix, read as column-major, are its transpose. So we ask for
// cᵀ = bᵀ · aᵀ: the operands trade places and keep their strides and transpose flags. Both
// backends go through this file, so the CPU's tests check the mapping that a GPU uses.
#pragma once

#include "kernels/core/products.h"

namespace ddpm {

struct ColumnMajorMatrix {
  int64_t rows, columns;  // as stored
  int64_t leading;        // elements between columns
  int64_t batch_stride;
  bool transposed;

  // The sizes that the product sees.
  int64_t used_rows() const { return transposed ? columns : rows; }
  int64_t used_columns() const { return transposed ? rows : columns; }
  // Of the element that the product sees at (row, column).
  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + (transposed ? row * leading + column : column * leading + row);
  }
};

// result = left · right, with one bias for each row of the result.
struct ColumnMajorProduct {
  ColumnMajorMatrix left, right, result;

  explicit ColumnMajorProduct(const MatmulProblem& problem)
      : left(view(problem.b, problem.k, problem.n)),
        right(view(problem.a, problem.m, problem.k)),
        result(view(problem.c, problem.m, problem.n)) {}

  static const void* left_of(const MatmulOperands& operands) { return operands.b; }
  static const void* right_of(const MatmulOperands& operands) { return operands.a; }

 private:
  // `rows` and `columns` are those that the row-major product sees.
  static ColumnMajorMatrix view(const MatrixLayout& layout, int64_t rows, int64_t columns) {
    return {.rows = layout.transposed ? rows : columns,
            .columns = layout.transposed ? columns : rows,
            .leading = layout.row_stride,
            .batch_stride = layout.batch_stride,
            .transposed = layout.transposed};
  }
};

}  // namespace ddpm
