#include "kernels/cpu/cpu_libraries.h"

#include "kernels/core/check.h"
#include "kernels/core/problem_checks.h"
#include "kernels/cpu/im2col.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/winograd/winograd.h"

namespace ddpm::cpu {

std::shared_ptr<const ConvPlan> CpuLibraries::plan(const ConvProblem& problem) {
  check_problem(problem);
  const auto& variants = device_.tuning.variants;
  const auto wish = variants.find(variants.contains("conv") ? "conv" : "all");
  const bool plain =
      !winograd_serves(problem.shape) || (wish != variants.end() && wish->second == "plain");

  auto& known = convolutions_[fmt::format("{} {} {}", problem.key(), device_.threads, plain)];
  if (known) return known;
  if (plain) {
    known = plan_im2col(problem, device_.threads);
  } else if (problem.pass == ConvPass::weight_gradient) {
    known = plan_winograd_weight_gradient(problem, device_.threads);
  } else {
    known = plan_winograd_filtering(problem, device_.threads);
  }
  return known;
}

std::shared_ptr<const MatmulPlan> CpuLibraries::plan(const MatmulProblem& problem) {
  check_problem(problem);
  auto& known = products_[fmt::format("{} {}", problem.key(), device_.threads)];
  if (!known) known = plan_matmul(problem, device_.threads);
  return known;
}

}  // namespace ddpm::cpu
