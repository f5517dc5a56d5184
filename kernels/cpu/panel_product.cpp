#include "kernels/cpu/panel_product.h"

#include "kernels/cpu/blas.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/tasks.h"

namespace ddpm::cpu {
namespace {

// A block of sums stays in registers, and a panel of b in the first-level cache.
constexpr int kSumRows = 6, kSumVectors = kVectorRegisters == 32 ? 4 : 2;
constexpr int kPanelColumns = kSumVectors * kVectorWidth, kPanelDepth = 8192 / kPanelColumns;

// c = alpha · a · panel + bias + addend, the last two if they are not null.
struct PanelStep {
  const float *a, *panel, *bias, *addend;
  float* c;
  int64_t a_stride, c_stride, depth, columns;
  float alpha;

  template <int kRows, int kVectors>
  DDPM_INLINE void block_at(int64_t row) const {
    const float* from = a + row * a_stride;
    Floats sums[kRows][kVectors] = {};
    for (int64_t step = 0; step < depth; ++step) {
      // The next block's rows, which lie too far apart for the hardware to foresee.
      __builtin_prefetch(from + (kRows + step % 8) * a_stride + step / 8 * 8);
      Floats b[kVectors];
      DDPM_UNROLL_FULLY
      for (int j = 0; j < kVectors; ++j)
        b[j] = load_vector(panel + step * kPanelColumns + j * kVectorWidth);
      DDPM_UNROLL_FULLY
      for (int i = 0; i < kRows; ++i) {
        DDPM_UNROLL_FULLY
        for (int j = 0; j < kVectors; ++j) sums[i][j] += from[i * a_stride + step] * b[j];
      }
    }
    const auto finish_with = [&](const auto& count_of) __attribute__((always_inline)) {
      DDPM_UNROLL_FULLY
      for (int i = 0; i < kRows; ++i) {
        DDPM_UNROLL_FULLY
        for (int j = 0; j < kVectors; ++j) {
          const int64_t at = (row + i) * c_stride + j * kVectorWidth;
          Floats values = alpha * sums[i][j];
          if (bias) values += load_vector(bias + j * kVectorWidth, count_of(j));
          if (addend) values += load_vector(addend + at, count_of(j));
          store_vector(c + at, values, count_of(j));
        }
      }
    };
    if (kVectors > 1 || columns == kVectorWidth) {
      finish_with([](int) { return WholeVector(); });
    } else {
      finish_with([this](int) { return static_cast<int>(columns); });
    }
  }

  template <int kVectors>
  void rows_in_blocks(Range rows) const {
    int64_t row = rows.begin;
    for (; row + kSumRows <= rows.end; row += kSumRows) block_at<kSumRows, kVectors>(row);
    for (; row < rows.end; ++row) block_at<1, kVectors>(row);
  }

  // As many vectors at once as are whole, and then what is left.
  template <int kVectors = kSumVectors>
  void run(Range rows) {
    constexpr int kWidth = kVectors * kVectorWidth;
    while (columns >= (kVectors > 1 ? kWidth : 1)) {
      const int64_t left = columns - kWidth;
      columns = lesser<int64_t>(columns, kWidth);
      rows_in_blocks<kVectors>(rows);
      if (left <= 0) return;
      *this = {a,
               panel + kWidth,
               bias ? bias + kWidth : nullptr,
               addend ? addend + kWidth : nullptr,
               c + kWidth,
               a_stride,
               c_stride,
               depth,
               left,
               alpha};
    }
    if constexpr (kVectors > 1) run<kVectors / 2>(rows);
  }
};

// Copies [depth, columns] of b, from `corner` on, into rows of kPanelColumns.
void copy_panel(const float* corner, const MatrixLayout& b, int64_t depth, int64_t columns,
                float* panel) {
  if (!b.transposed) {
    for (int64_t k = 0; k < depth; ++k) {
      for_each_vector(columns, [&](int64_t n, auto count) {
        store_vector(panel + k * kPanelColumns + n,
                     load_vector(corner + k * b.row_stride + n, count));
      });
    }
    return;
  }
  for_each_vector(columns, [&](int64_t n, int lines) {
    for_each_vector(depth, [&](int64_t k, auto count) {
      std::array<Floats, kVectorWidth> square;
      DDPM_UNROLL_FULLY
      for (int i = 0; i < kVectorWidth; ++i) {
        const float* from = corner + (n + i) * b.row_stride + k;
        __builtin_prefetch(from + 4 * kVectorWidth);
        square[i] = i < lines ? load_vector(from, count) : Floats{};
      }
      transpose(square);
      for (int i = 0; i < count; ++i) store_vector(panel + (k + i) * kPanelColumns + n, square[i]);
    });
  });
}

class PanelProduct final : public MatmulPlan {
 public:
  PanelProduct(const MatmulProblem& problem, int threads)
      : problem_(problem),
        threads_(threads),
        bands_(ceil_div(problem.m, kMostBandRows)),
        panels_(ceil_div(problem.n, kPanelColumns)),
        tasks_(problem.batch * bands_ * panels_),
        panel_(layout_.reserve(kPanelDepth * kPanelColumns, count_workers(threads, tasks_))) {}

  size_t workspace_bytes() const override { return layout_.bytes(); }

  void run(const MatmulOperands& operands) const override {
    const MatmulProblem& p = problem_;
    for_each_task(threads_, tasks_, [&](int64_t task, int worker) {
      const int64_t batch = task / panels_ / bands_, n = task % panels_ * kPanelColumns;
      const int64_t columns = lesser<int64_t>(p.n - n, kPanelColumns),
                    in_c = batch * p.c.batch_stride + n;
      float* panel = panel_.in(operands.workspace, worker);
      float* c = static_cast<float*>(operands.c) + in_c;
      const int64_t slices = ceil_div(p.k, kPanelDepth);
      for (int64_t slice = 0; slice < slices; ++slice) {
        const Range k = Range::part(p.k, slices, slice);
        const int64_t in_b =
            p.b.transposed ? n * p.b.row_stride + k.begin : k.begin * p.b.row_stride + n;
        copy_panel(static_cast<const float*>(operands.b) + batch * p.b.batch_stride + in_b, p.b,
                   k.size(), columns, panel);
        PanelStep step = {
            static_cast<const float*>(operands.a) + batch * p.a.batch_stride + k.begin,
            panel,
            optional_at<float>(operands.bias, p.bias && slice == 0, n),
            slice == 0 ? optional_at<float>(operands.addend, p.addend, in_c) : c,
            c,
            p.a.row_stride,
            p.c.row_stride,
            k.size(),
            columns,
            p.alpha};
        step.run(Range::part(p.m, bands_, task / panels_ % bands_));
      }
    });
  }

 private:
  static constexpr int64_t kMostBandRows = 528;  // of a, which then stay in the second-level cache

  MatmulProblem problem_;
  int threads_;
  int64_t bands_, panels_, tasks_;
  WorkspaceLayout layout_;
  Buffer panel_;
};

}  // namespace

// Fewer rows would not repay the copy, and a longer sum needs BLAS's slices to give threads work.
bool panels_serve(const MatmulProblem& problem) {
  return problem.input_type == DType::f32 && problem.output_type == DType::f32 &&
         !problem.a.transposed && problem.m >= 32 && problem.k <= 4096;
}

std::shared_ptr<const MatmulPlan> plan_panels(const MatmulProblem& problem, int threads) {
  return std::make_shared<PanelProduct>(problem, threads);
}

}  // namespace ddpm::cpu
