#include "kernels/cpu/panels.h"
#include "kernels/cpu/plans/plans.h"
#include "kernels/cpu/winograd/winograd.h"

namespace ddpm::cpu {

std::shared_ptr<const ConvPlan> plan_winograd(const ConvProblem& problem, int threads) {
  const ConvShape& shape = problem.shape;
  // With few pixels, the size of the transformed filters decides the time.
  if (problem.type == DType::f32 && int64_t{shape.batch} * shape.height * shape.width <= 128)
    return winograd::plan<float, FloatWord, winograd::F23>(problem, threads);
  std::shared_ptr<const ConvPlan> plan;
  with_float_type(problem.type, [&]<class T>(T) {
    plan = winograd::plan<T, FloatWord, winograd::F43>(problem, threads);
  });
  return plan;
}

std::shared_ptr<const MatmulPlan> plan_panels(const MatmulProblem& problem, int threads) {
  std::shared_ptr<const MatmulPlan> plan;
  with_float_type(problem.input_type,
                  [&]<class T>(T) { plan = plan_panels_of<FloatWord, T>(problem, threads); });
  return plan;
}

}  // namespace ddpm::cpu
