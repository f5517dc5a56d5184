#include "kernels/cuda/offline_plans.h"

#include "kernels/core/problems.h"
#include "kernels/cuda/cudnn_convolution.h"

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

std::optional<OfflinePlan> try_to_build(const Candidate<ConvOperands>& candidate) {
  try {
    return OfflinePlan{candidate.name, candidate.build()->workspace_bytes()};
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<OfflinePlan> list_cudnn_plans(const ConvProblem& problem, Precision precision,
                                          const std::string& device_properties_json,
                                          size_t workspace_limit) {
  std::vector<OfflinePlan> plans;
  Candidates<ConvOperands> groups = offline_candidates(problem, precision, device_properties_json);
  const Candidates<ConvOperands> fallbacks = {groups.back()};
  groups.pop_back();
  for (const bool is_fallback : {false, true}) {
    if (!plans.empty()) break;
    each_candidate(is_fallback ? fallbacks : groups, [&](const auto& candidate) {
      const std::optional<OfflinePlan> plan = try_to_build(candidate);
      if (!plan || plan->workspace_bytes > workspace_limit) return Tried::fails;
      plans.push_back({plan->choice, plan->workspace_bytes, is_fallback});
      return Tried::counts;
    });
  }
  return plans;
}

std::optional<OfflinePlan> rebuild_cudnn_plan(const ConvProblem& problem, Precision precision,
                                              const std::string& device_properties_json,
                                              const std::string& choice) {
  const auto found =
      find_candidate(offline_candidates(problem, precision, device_properties_json), choice);
  return found ? try_to_build(*found) : std::nullopt;
}

}  // namespace ddpm
