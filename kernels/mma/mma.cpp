#include "kernels/mma/mma.h"

#include "kernels/core/column_major.h"
#include "kernels/core/problems.h"
#include "kernels/mma/geometry.h"

namespace ddpm::mma {
namespace {

// The kernels count in 32 bits, up to a tile past the end.
constexpr int64_t kLargestIndex = INT32_MAX - 256;

bool has_tensor_cores_for(const Device& device, DType type) {
  return is_half(type) && compiled_capability(device) >= (type == DType::bf16 ? 80 : 75);
}

template <class Args>
class TiledPlan final : public Plan<typename Args::Operands> {
 public:
  TiledPlan(Device& device, const Args& call, const Geometry& geometry)
      : device_(device), call_(call), geometry_(geometry) {}

  size_t workspace_bytes() const override { return geometry_.workspace_bytes(); }
  int launches() const override { return geometry_.splits > 1 ? 2 : 1; }
  double extra_bytes() const override { return 2.0 * workspace_bytes(); }
  void run(const typename Args::Operands& operands) const override {
    mma::run(device_, Args{call_.problem, operands}, geometry_);
  }

 private:
  Device& device_;
  Args call_;
  Geometry geometry_;
};

template <class Args>
Offer<Args> offer_geometries(Device& device, const Args& call) {
  std::vector<Candidate<typename Args::Operands>> candidates;
  for (const Geometry& geometry : geometries(device, call.problem)) {
    PlanPointer<typename Args::Operands> plan =
        std::make_shared<TiledPlan<Args>>(device, call, geometry);
    candidates.push_back({geometry.name(), [plan] { return plan; }});
  }
  return Offer<Args>::of(std::move(candidates));
}

}  // namespace

bool serves(const Device& device, const MatmulCall& call) {
  const MatmulProblem& problem = call.problem;
  const auto fits = [&](const ColumnMajorMatrix& matrix) {
    return (problem.batch - 1) * matrix.batch_stride + matrix.columns * matrix.leading <=
           kLargestIndex;
  };
  const auto [b, a, c] = ColumnMajorProduct(problem);
  return has_tensor_cores_for(device, problem.input_type) && fits(a) && fits(b) && fits(c) &&
         problem.m * problem.k <= kLargestIndex;
}

bool serves(const Device& device, const ConvCall& call) {
  const auto [first, second, result, bias] = count_elements(call.problem);
  // A row that does not exist is marked as 2³⁰.
  return has_tensor_cores_for(device, call.problem.type) && call.problem.shape.height < 1 << 29 &&
         greater(greater(first, second), result) <= kLargestIndex;
}

bool serves(const Device& device, const kernels::AttentionShape& shape) {
  return has_tensor_cores_for(device, shape.type) && shape.width <= 256;
}

Offer<MatmulCall> offer(Device& device, const MatmulCall& call) {
  return offer_geometries(device, call);
}

Offer<ConvCall> offer(Device& device, const ConvCall& call) {
  return offer_geometries(device, call);
}

}  // namespace ddpm::mma
