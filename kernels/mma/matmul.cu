// gemm.h on matrices in memory, in any of the four combinations of transposes.
#include "kernels/core/parallel.h"
#include "kernels/mma/geometry.h"

#ifdef __CUDACC__
#include "kernels/mma/gemm.h"

namespace ddpm::mma {
namespace {

// The source that is two matrices side by side.
struct SideBySide {
  struct Column {
    const Half* values;
    int stride;
    bool is_inside;
  };

  Dense left, right;
  bool is_packed;

  DDPM_DEVICE int row(int i) const { return i; }
  DDPM_DEVICE Column column(int j) const {
    if (j < left.columns) return {left.values + j, left.stride, true};
    return {right.values + (j - left.columns), right.stride, j - left.columns < right.columns};
  }
  DDPM_DEVICE Place at(int i, const Column& column) const {
    return {column.values + static_cast<unsigned>(i) * column.stride,
            i < left.rows && column.is_inside};
  }
};

struct Matrices {
  DType type;
  int k;
  Dense a, a_right, b;
  int a_batch_stride, b_batch_stride, c_batch_stride, c_stride;
  Result result;
};

template <bool kATransposed, bool kBTransposed>
struct MatrixProduct : Matrices {
  static constexpr bool kLeftByDepth = kATransposed, kRightByDepth = !kBTransposed;

  DDPM_DEVICE auto left(int z) const {
    Dense own = a;
    own.values += z * a_batch_stride;
    if constexpr (kATransposed) {
      return own;
    } else {
      return SideBySide{own, a_right, a.is_packed && a_right.is_packed};
    }
  }
  DDPM_DEVICE Dense right(int z) const {
    Dense own = b;
    own.values += z * b_batch_stride;
    return own;
  }
  DDPM_DEVICE int depth(int) const { return k; }
  DDPM_DEVICE int row_at(int z, int i) const { return z * c_batch_stride + i * c_stride; }
};

Matrices describe(const MatmulProblem& p, const MatmulOperands& operands) {
  const auto step = [&](const MatrixLayout& of) {
    return static_cast<int>(p.batch > 1 ? of.batch_stride : 0);
  };
  const auto dense = [&](const void* values, const MatrixLayout& of, int rows, int columns) {
    if (of.transposed) std::swap(rows, columns);
    return Dense{static_cast<const Half*>(values), rows, columns, static_cast<int>(of.row_stride),
                 has_packed_rows(p, of, columns)};
  };
  const int join = static_cast<int>(p.join > 0 ? p.join : p.k), rest = p.k - join;
  return {p.input_type,
          static_cast<int>(p.k),
          dense(operands.a, p.a, p.m, join),
          dense(rest > 0 ? operands.a_right : operands.a, {rest}, p.m, rest),
          dense(operands.b, p.b, p.k, p.n),
          step(p.a),
          step(p.b),
          step(p.c),
          static_cast<int>(p.c.row_stride),
          {{operands.c, p.output_type},
           static_cast<int>(p.n),
           has_packed_rows(p, p.c, p.n),
           p.alpha,
           p.bias ? operands.bias : nullptr,
           p.addend ? operands.addend : nullptr}};
}

}  // namespace

void run(Device& device, const MatmulCall& call, const Geometry& geometry) {
  const Matrices matrices = describe(call.problem, call.operands);
  const auto launch = [&](const auto& product) {
    launch_gemm(device, product, geometry, call.operands.workspace);
  };
  const bool a_transposed = call.problem.a.transposed, b_transposed = call.problem.b.transposed;
  if (a_transposed && b_transposed) return launch(MatrixProduct<true, true>{matrices});
  if (a_transposed) return launch(MatrixProduct<true, false>{matrices});
  if (b_transposed) return launch(MatrixProduct<false, true>{matrices});
  launch(MatrixProduct<false, false>{matrices});
}

int compiled_capability(const Device& device) {
  // A device that only plans takes the card that it stands for at its word.
  return device.is_cuda() ? detail::compiled_capability(device) : device.capability;
}

}  // namespace ddpm::mma
#else
namespace ddpm::mma {

void run(Device& /*device*/, const MatmulCall& /*call*/, const Geometry& /*geometry*/) {
  detail::not_built_for_gpu();
}

int compiled_capability(const Device& device) { return device.capability; }

}  // namespace ddpm::mma
#endif
