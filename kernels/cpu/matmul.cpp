// Matrix products: each task gives one tile of the result to BLAS. Rows and columns in this file
// are those of the column-major product.
#include "kernels/cpu/matmul.h"

#include <algorithm>

#include "kernels/core/column_major.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/tasks.h"

namespace ddpm::cpu {
namespace {

// A block of an operand as floats: in place, or widened into `scratch`.
template <class T>
BlasMatrix float_block(const T* data, const ColumnMajorMatrix& matrix, int64_t batch, Range rows,
                       Range columns, float* scratch) {
  const T* corner = data + matrix.offset(batch, rows.begin, columns.begin);
  if constexpr (std::is_same_v<T, float>) {
    return {corner, matrix.leading, matrix.transposed};
  } else {
    const int64_t length = (matrix.transposed ? columns : rows).size();
    const int64_t lines = (matrix.transposed ? rows : columns).size();
    for (int64_t line = 0; line < lines; ++line) {
      widen(corner + line * matrix.leading, scratch + line * length, length);
    }
    return {scratch, length, matrix.transposed};
  }
}

template <class In, class Out>
class BlasMatmul final : public MatmulPlan {
 public:
  BlasMatmul(const MatmulProblem& problem, int threads)
      : problem_(problem), product_(problem), threads_(threads) {
    row_tiles_ = ceil_div(product_.result.rows, kTileSide);
    column_tiles_ = ceil_div(product_.result.columns, kTileSide);
    tiles_ = problem.batch * row_tiles_ * column_tiles_;
    // A weight gradient is a small result of a very long sum. Slicing the sum gives threads work.
    slices_ = std::clamp<int64_t>(problem.k / (2 * kDepthStep), 1, ceil_div(kEnoughTasks, tiles_));

    const int workers = count_workers(threads, tiles_ * slices_);
    const int64_t rows = lesser(product_.result.rows, kTileSide);
    const int64_t columns = lesser(product_.result.columns, kTileSide);
    sums_ = layout_.reserve(rows * columns, slices_ > 1 ? tiles_ * slices_ : workers);
    if (!std::is_same_v<In, float>) {
      left_ = layout_.reserve(rows * lesser(problem.k, kDepthStep), workers);
      right_ = layout_.reserve(columns * lesser(problem.k, kDepthStep), workers);
    }
  }

  size_t workspace_bytes() const override { return layout_.bytes(); }

  void run(const MatmulOperands& operands) const override {
    for_each_task(threads_, tiles_ * slices_, [&](int64_t task, int worker) {
      const Tile tile = tile_at(task / slices_);
      float* sums = sums_.in(operands.workspace, slices_ > 1 ? task : worker);
      multiply(operands, tile, Range::part(product_.left.used_columns(), slices_, task % slices_),
               sums, worker);
      if (slices_ == 1) store(operands, tile, sums);
    });
    if (slices_ == 1) return;
    for_each_task(threads_, tiles_, [&](int64_t index, int /*worker*/) {
      const Tile tile = tile_at(index);
      float* sums = sums_.in(operands.workspace, index * slices_);
      add_slices(sums, slices_, sums_.stride, tile.rows.size() * tile.columns.size());
      store(operands, tile, sums);
    });
  }

 private:
  static constexpr int64_t kTileSide = 256;
  static constexpr int64_t kDepthStep = 256;
  static constexpr int64_t kEnoughTasks = 16;

  struct Tile {
    int64_t batch;
    Range rows, columns;
  };

  Tile tile_at(int64_t index) const {
    const int64_t row = index % row_tiles_ * kTileSide;
    const int64_t column = index / row_tiles_ % column_tiles_ * kTileSide;
    return {.batch = index / (row_tiles_ * column_tiles_),
            .rows = Range::clipped(row, kTileSide, product_.left.used_rows()),
            .columns = Range::clipped(column, kTileSide, product_.right.used_columns())};
  }

  void multiply(const MatmulOperands& operands, const Tile& tile, Range depth, float* sums,
                int worker) const {
    const auto* left = static_cast<const In*>(ColumnMajorProduct::left_of(operands));
    const auto* right = static_cast<const In*>(ColumnMajorProduct::right_of(operands));
    for (int64_t begin = depth.begin; begin < depth.end; begin += kDepthStep) {
      const Range step = Range::clipped(begin, kDepthStep, depth.end);
      gemm(tile.rows.size(), tile.columns.size(), step.size(), problem_.alpha,
           float_block(left, product_.left, tile.batch, tile.rows, step,
                       left_.in(operands.workspace, worker)),
           float_block(right, product_.right, tile.batch, step, tile.columns,
                       right_.in(operands.workspace, worker)),
           /*accumulate=*/begin > depth.begin, sums, tile.rows.size());
    }
  }

  void store(const MatmulOperands& operands, const Tile& tile, const float* sums) const {
    for (int64_t column = tile.columns.begin; column < tile.columns.end; ++column) {
      const int64_t offset = product_.result.offset(tile.batch, tile.rows.begin, column);
      finish(sums + (column - tile.columns.begin) * tile.rows.size(),
             optional_at<Out>(operands.bias, problem_.bias, tile.rows.begin),
             optional_at<Out>(operands.addend, problem_.addend, offset),
             static_cast<Out*>(operands.c) + offset, tile.rows.size());
    }
  }

  MatmulProblem problem_;
  ColumnMajorProduct product_;
  int threads_;
  int64_t row_tiles_, column_tiles_, tiles_, slices_;
  WorkspaceLayout layout_;
  Buffer sums_, left_, right_;
};

}  // namespace

std::shared_ptr<const MatmulPlan> plan_matmul(const MatmulProblem& problem, int threads) {
  std::shared_ptr<const MatmulPlan> plan;
  with_float_type(problem.input_type, [&]<class T>(T) {
    if (problem.output_type == DType::f32) {
      plan = std::make_shared<BlasMatmul<T, float>>(problem, threads);
    } else {
      plan = std::make_shared<BlasMatmul<T, T>>(problem, threads);
    }
  });
  return plan;
}

}  // namespace ddpm::cpu
