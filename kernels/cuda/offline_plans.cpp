#include "kernels/cuda/offline_plans.h"

#include "kernels/cuda/cudnn_convolution.h"
#include "kernels/products/problems.h"

namespace ddpm {
namespace {

Candidates<ConvOperands> offline_candidates(const ConvProblem& problem, Precision precision,
                                            const std::string& json) {
  check_problem(problem);
  std::vector<char> text(json.begin(), json.end());
  text.push_back('\0');
  const cuda::Descriptor properties = cuda::Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                                          .set_list(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, text)
                                          .finalize("read the device's properties");
  return cuda::cudnn_candidates(problem, precision, {.device_properties = properties});
}

}  // namespace

std::vector<OfflinePlan> list_cudnn_plans(const ConvProblem& problem, Precision precision,
                                          const std::string& device_properties_json) {
  std::vector<OfflinePlan> plans;
  try_candidates(offline_candidates(problem, precision, device_properties_json),
                 [&](const std::string& name, const PlanPointer<ConvOperands>& plan) {
                   plans.push_back({name, plan->workspace_bytes()});
                   return true;
                 });
  return plans;
}

std::optional<OfflinePlan> rebuild_cudnn_plan(const ConvProblem& problem, Precision precision,
                                              const std::string& device_properties_json,
                                              const std::string& choice) {
  const auto plan =
      build_by_name(offline_candidates(problem, precision, device_properties_json), choice);
  if (!plan) return std::nullopt;
  return OfflinePlan{choice, plan->workspace_bytes()};
}

}  // namespace ddpm
