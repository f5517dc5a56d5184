#include "kernels/cuda/cublas_faults.h"

#include <numeric>

#include "kernels/core/column_major.h"

namespace ddpm::cuda {
namespace {

class OneByOnePlan final : public MatmulPlan {
 public:
  OneByOnePlan(const MatmulProblem& problem, PlanPointer<MatmulOperands> single)
      : problem_(problem), single_(std::move(single)) {}

  size_t workspace_bytes() const override { return single_->workspace_bytes(); }
  int launches() const override { return static_cast<int>(problem_.batch) * single_->launches(); }

  void run(const MatmulOperands& operands) const override {
    for (int64_t i = 0; i < problem_.batch; ++i) {
      const auto matrix = [i](const void* first, const MatrixLayout& layout, DType type) {
        return static_cast<const std::byte*>(first) + i * layout.batch_stride * size_of(type);
      };
      MatmulOperands one = operands;
      one.a = matrix(operands.a, problem_.a, problem_.input_type);
      one.b = matrix(operands.b, problem_.b, problem_.input_type);
      one.c = const_cast<std::byte*>(matrix(operands.c, problem_.c, problem_.output_type));
      if (problem_.addend) one.addend = matrix(operands.addend, problem_.c, problem_.output_type);
      single_->run(one);
    }
  }

 private:
  MatmulProblem problem_;
  PlanPointer<MatmulOperands> single_;
};

}  // namespace

bool has_known_fault(const CublasSetting& setting, const MatmulProblem& problem) {
  if (setting.algorithm != 66 || setting.version < 120603) return false;
  const bool is_hopper = setting.capability == 90;
  const bool has_tensor_memory = setting.capability >= 100 && setting.capability < 120;
  // 6580689: the rest of k is lost when each part is whole stages. Every stage is a multiple of 8.
  const bool loses_terms =
      setting.split > 1 && problem.k % setting.split != 0 && problem.k / setting.split % 8 == 0;
  if (loses_terms && (is_hopper || has_tensor_memory) && setting.version < 130800) return true;
  // 5807900: wrong beside another kernel that uses tensor memory, as the side stream's may.
  if (has_tensor_memory && setting.version >= 120800 && setting.version < 130400) return true;
  // 6862950, for which no fix is known.
  return is_hopper && setting.has_part_of_the_card && setting.cluster_blocks >= 4 &&
         is_half(problem.input_type);
}

bool batch_overlaps(const MatmulProblem& problem) {
  const auto overlaps = [](const ColumnMajorMatrix& matrix) {
    return matrix.batch_stride < (matrix.columns - 1) * matrix.leading + matrix.rows;
  };
  const auto [left, right, result] = ColumnMajorProduct(problem);
  return problem.batch > 1 && (overlaps(left) || overlaps(right) || overlaps(result));
}

PlanPointer<MatmulOperands> plan_one_by_one(Libraries& libraries, const MatmulProblem& problem) {
  const int64_t inputs = std::gcd(problem.a.batch_stride, problem.b.batch_stride);
  const size_t step = std::gcd(inputs * size_of(problem.input_type),
                               problem.c.batch_stride * size_of(problem.output_type));
  MatmulProblem single = problem;
  single.batch = 1;
  single.alignment = static_cast<int>(std::gcd(problem.alignment, step));
  return std::make_shared<OneByOnePlan>(problem, libraries.plan(single));
}

}  // namespace ddpm::cuda
