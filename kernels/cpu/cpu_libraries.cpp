#include "kernels/cpu/cpu_libraries.h"

#include "kernels/core/check.h"
#include "kernels/core/problem_checks.h"
#include "kernels/cpu/im2col.h"
#include "kernels/cpu/matmul.h"

namespace ddpm::cpu {

std::shared_ptr<const ConvPlan> CpuLibraries::plan(const ConvProblem& problem) {
  check_problem(problem);
  auto& known = convolutions_[fmt::format("{} {}", problem.key(), device_.threads)];
  if (!known) known = plan_im2col(problem, device_.threads);
  return known;
}

std::shared_ptr<const MatmulPlan> CpuLibraries::plan(const MatmulProblem& problem) {
  check_problem(problem);
  auto& known = products_[fmt::format("{} {}", problem.key(), device_.threads)];
  if (!known) known = plan_matmul(problem, device_.threads);
  return known;
}

}  // namespace ddpm::cpu
