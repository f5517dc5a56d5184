#include "kernels/products/cases.h"

#include <algorithm>

#include "kernels/core/column_major.h"
#include "kernels/core/problems.h"
#include "kernels/products/edge_problems.h"
#include "kernels/products/exact_sums.h"
#include "kernels/products/variants.h"

namespace ddpm {
namespace {

// How many terms the reference may add up, and for how many elements at most. An edge case is small
// enough that this is all of them, or nearly.
struct Effort {
  int64_t terms, elements;
};
constexpr Effort kUsualEffort = {1 << 20, 1024}, kEdgeEffort = {1 << 24, 1 << 16};

// For a variant that has only `run`.
template <class Args>
class UnplannedRun final : public Plan<typename Args::Operands> {
 public:
  UnplannedRun(Device& device, const Variant<Args>& variant, const Args& call)
      : device_(device), variant_(variant), call_(call) {}

  size_t workspace_bytes() const override { return 0; }
  void run(const typename Args::Operands& operands) const override {
    variant_.run(device_, {call_.problem, operands});
  }

 private:
  Device& device_;
  Variant<Args> variant_;
  Args call_;
};

template <class Args>
class ProductTrial final : public Trial {
 public:
  ProductTrial(Device& on, const Args& call, Effort effort)
      : Trial(on), call_(call), effort_(effort) {
    fill(call_.problem, call_.operands);
  }

  Candidates<Workspace> candidates(const std::string& name) override {
    const auto serving = kernel_of(call_.problem).serving(device, call_);
    const auto* variant =
        *std::ranges::find_if(serving, [&](auto* each) { return name == each->name; });
    Candidates<Workspace> groups;
    for (const auto& group : candidates_of(device, *variant, Args{call_.problem})) {
      const auto list = [unbound = group.list, on = call_.operands] {
        std::vector<Candidate<Workspace>> bound;
        for (const auto& candidate : unbound()) {
          bound.push_back({candidate.name, [build = candidate.build, on] {
                             return std::make_shared<PlanOnTrial<typename Args::Operands>>(build(),
                                                                                           on);
                           }});
        }
        return bound;
      };
      groups.push_back({list, group.wanted, group.last_resort});
    }
    return groups;
  }

  std::vector<Reference> references() override {
    const auto terms = static_cast<int64_t>(call_.problem.flops() / 2) / written_;
    const int64_t count = std::clamp<int64_t>(effort_.terms / (terms + 1), 64, effort_.elements);
    // Tensor cores truncate their sums, which an fp32 result of 16-bit inputs shows.
    const Precision arithmetic =
        result_.type != input_type_ ? Precision::fp16 : arithmetic_of(device, input_type_, true);
    Reference reference = {.result = result_,
                           .limit = error_limit(Compared::result, arithmetic),
                           .places = sample_places(written_, count),
                           .written = written_};
    std::vector<ExactSum> sums(reference.places.size());
#pragma omp parallel for num_threads(device.threads)
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = exact_sum(call_.problem, reference.places[i]);
    double squares = 0;
    for (size_t i = 0; i < sums.size(); ++i) {
      reference.places[i] = sums[i].place;
      reference.values.push_back(sums[i].value);
      squares += sums[i].squares;
    }
    reference.least_size = std::sqrt(squares / static_cast<double>(sums.size()));
    return {reference};
  }

 private:
  void fill(const ConvProblem& problem, ConvOperands& to) {
    const auto [first, second, result, bias] = count_elements(problem);
    const DType type = input_type_ = problem.type;
    result_ = add_result(type, written_ = result);
    to = {add_noise(type, first, kFirstSeed), add_noise(type, second, kSecondSeed), result_.address,
          problem.bias ? add_noise(type, bias, kBiasSeed) : nullptr,
          problem.residual ? add_noise(type, result, kAddendSeed) : nullptr};
  }

  void fill(const MatmulProblem& problem, MatmulOperands& to) {
    const auto span = [&](const ColumnMajorMatrix& layout) {
      return layout.offset(problem.batch - 1, layout.used_rows() - 1, layout.used_columns() - 1) +
             1;
    };
    const auto [left, right, result] = ColumnMajorProduct(problem);
    const DType type = problem.output_type;
    input_type_ = problem.input_type;
    written_ = problem.batch * problem.m * problem.n;
    result_ = add_result(type, span(result));
    const int64_t joined = problem.m * (problem.k - problem.join);
    to = {.a = add_noise(input_type_, span(right), kFirstSeed),
          .b = add_noise(input_type_, span(left), kSecondSeed),
          .c = result_.address,
          .bias = problem.bias ? add_noise(type, problem.n, kBiasSeed) : nullptr,
          .addend = problem.addend ? add_noise(type, span(result), kAddendSeed) : nullptr,
          .a_right = problem.join > 0 ? add_noise(input_type_, joined, kRightSeed) : nullptr};
  }

  Args call_;
  Effort effort_;
  DType input_type_ = DType::f32;
  LaunchOperand result_ = {};
  int64_t written_ = 0;  // of the result's elements
};

template <class Args>
Case case_of_call(Device& device, const Args& call, Effort effort) {
  check_problem(call.problem);
  const Kernel<Args>& kernel = kernel_of(call.problem);
  Case made = {
      .kernel = kernel.name,
      .shapes = call.problem.key(),
      .prepare = [&device, call,
                  effort] { return std::make_unique<ProductTrial<Args>>(device, call, effort); },
      .flops = call.problem.flops(),
      .bytes = operand_bytes(call.problem),
      .workspace_limit = workspace_budget(device, call.problem)};
  for (const Variant<Args>* variant : kernel.serving(device, call)) {
    made.variants.push_back({.name = variant->name,
                             .is_library = variant->is_library,
                             .is_registered = kernel.is_registered(variant->name),
                             .rounds_factors = variant->rounds_factors});
  }
  made.edge_cases = [&device, call] {
    std::vector<Case> cases;
    for (const auto& problem : edge_problems(call.problem)) {
      cases.push_back(case_of_call(device, Args{problem}, kEdgeEffort));
    }
    return cases;
  };
  return made;
}

}  // namespace

Case case_of(Device& device, const ConvProblem& problem) {
  ConvCall call = {problem};
  call.problem.x_is_upsampled = false;  // a trial's x is noise
  return case_of_call(device, call, kUsualEffort);
}

Case case_of(Device& device, const MatmulProblem& problem) {
  return case_of_call(device, MatmulCall{problem}, kUsualEffort);
}

template <class Args>
Candidates<typename Args::Operands> candidates_of(Device& device, const Variant<Args>& variant,
                                                  const Args& call) {
  if (variant.offer == nullptr) {
    PlanPointer<typename Args::Operands> plan =
        std::make_shared<UnplannedRun<Args>>(device, variant, call);
    return Offer<Args>::of({{variant.name, [plan] { return plan; }}}).groups;
  }
  auto groups = variant.offer(device, call).groups;
  if (variant.is_library) return groups;
  for (auto& group : groups) {
    group.list = [list = group.list, own = std::string(variant.name)] {
      auto named = list();
      for (auto& candidate : named)
        candidate.name = candidate.name.empty() ? own : own + " " + candidate.name;
      return named;
    };
  }
  return groups;
}
template Candidates<ConvOperands> candidates_of(Device&, const Variant<ConvCall>&, const ConvCall&);
template Candidates<MatmulOperands> candidates_of(Device&, const Variant<MatmulCall>&,
                                                  const MatmulCall&);

}  // namespace ddpm
