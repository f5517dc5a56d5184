// gemm.h on matrices in memory, in any of the four combinations of transposes.
#include "kernels/core/parallel.h"
#include "kernels/mma/geometry.h"

#ifdef __CUDACC__
#include "kernels/mma/gemm.h"

namespace ddpm::mma {
namespace {

// The source that is two matrices side by side.
struct SideBySide {
  Dense left, right;
  bool is_packed;

  DDPM_DEVICE int row(int i) const { return i; }
  DDPM_DEVICE int column(int j) const { return j; }
  DDPM_DEVICE Place at(int i, int j) const {
    return j < left.columns ? left.at(i, j) : right.at(i, j - left.columns);
  }
};

struct Matrices {
  DType type;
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
  DDPM_DEVICE int row_at(int z, int i) const { return z * c_batch_stride + i * c_stride; }
};

Matrices describe(const MatmulProblem& p, const MatmulOperands& operands) {
  const auto step = [&](const MatrixLayout& of) {
    return static_cast<int>(p.batch > 1 ? of.batch_stride : 0);
  };
  const auto is_packed = [&](const MatrixLayout& of, int64_t columns) {
    return p.alignment >= 16 && (of.row_stride | step(of) | columns) % kChunk == 0;
  };
  const auto dense = [&](const void* values, const MatrixLayout& of, int rows, int columns) {
    if (of.transposed) std::swap(rows, columns);
    return Dense{static_cast<const Half*>(values), rows, columns, static_cast<int>(of.row_stride),
                 is_packed(of, columns)};
  };
  const int join = static_cast<int>(p.join > 0 ? p.join : p.k), rest = p.k - join;
  return {p.input_type,
          dense(operands.a, p.a, p.m, join),
          dense(rest > 0 ? operands.a_right : operands.a, {rest}, p.m, rest),
          dense(operands.b, p.b, p.k, p.n),
          step(p.a),
          step(p.b),
          step(p.c),
          static_cast<int>(p.c.row_stride),
          {{operands.c, p.output_type},
           static_cast<int>(p.n),
           is_packed(p.c, p.n),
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
  if (!device.is_cuda()) return device.capability;  // it only plans
  int newest = 0;
  for (const int architecture : {__CUDA_ARCH_LIST__}) {
    if (architecture / 10 <= device.capability) newest = greater(newest, architecture / 10);
  }
  return newest;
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
