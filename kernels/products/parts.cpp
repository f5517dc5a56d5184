#include "kernels/products/parts.h"

#include <numeric>

#include "kernels/core/problems.h"
#include "kernels/products/epilogue.h"
#include "kernels/products/libraries.h"

namespace ddpm {
namespace {

class GradientThenBias final : public ConvPlan {
 public:
  GradientThenBias(Device& device, const ConvProblem& problem)
      : device_(device),
        type_(problem.type),
        elements_(count_elements(problem)),
        gradient_(device.libraries().plan(ConvProblem{problem.shape, problem.pass, type_})) {}

  size_t workspace_bytes() const override { return gradient_->workspace_bytes(); }
  int launches() const override { return gradient_->launches() + 1; }
  double extra_bytes() const override {
    return gradient_->extra_bytes() + 2.0 * elements_.result * size_of(type_);
  }

  void run(const ConvOperands& operands) const override {
    ConvOperands unbiased = operands;
    unbiased.bias = nullptr;
    gradient_->run(unbiased);
    const int64_t columns = elements_.bias, rows = elements_.result / columns;
    add_epilogue(device_,
                 {{operands.result, type_}, nullptr, operands.bias, 1, rows, columns, {columns}});
  }

 private:
  Device& device_;
  DType type_;
  ConvElements elements_;
  PlanPointer<ConvOperands> gradient_;
};

class LeftThenRight final : public MatmulPlan {
 public:
  LeftThenRight(Device& device, const MatmulProblem& problem)
      : b_skip_(problem.join * (problem.b.transposed ? 1 : problem.b.row_stride) *
                size_of(problem.input_type)),
        c_bytes_(problem.m * problem.n * size_of(problem.output_type)) {
    MatmulProblem part = problem;
    part.join = 0;
    part.k = problem.join;
    left_ = device.libraries().plan(part);
    part.k = problem.k - problem.join;
    part.a = {part.k};
    part.bias = false;
    part.addend = true;
    part.alignment = static_cast<int>(std::gcd(problem.alignment, b_skip_));
    right_ = device.libraries().plan(part);
  }

  size_t workspace_bytes() const override {
    return greater(left_->workspace_bytes(), right_->workspace_bytes());
  }
  int launches() const override { return left_->launches() + right_->launches(); }
  double extra_bytes() const override {
    return left_->extra_bytes() + right_->extra_bytes() + 2.0 * c_bytes_;
  }

  void run(const MatmulOperands& operands) const override {
    left_->run(operands);
    right_->run({operands.a_right, static_cast<const std::byte*>(operands.b) + b_skip_, operands.c,
                 nullptr, operands.c, operands.workspace});
  }

 private:
  size_t b_skip_, c_bytes_;
  PlanPointer<MatmulOperands> left_, right_;
};

}  // namespace

PlanPointer<ConvOperands> plan_in_parts(Device& device, const ConvProblem& problem) {
  return std::make_shared<GradientThenBias>(device, problem);
}

PlanPointer<MatmulOperands> plan_in_parts(Device& device, const MatmulProblem& problem) {
  return std::make_shared<LeftThenRight>(device, problem);
}

}  // namespace ddpm
