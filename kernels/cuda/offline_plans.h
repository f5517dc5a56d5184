// Asking cuDNN for plans with no GPU and no driver, through the code that plans for a real one.
// `device_properties_json` describes a card, as cuDNN itself writes it on that card.
// The definitions exist only in a build with CUDA.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/core/products.h"

namespace ddpm {

struct OfflinePlan {
  std::string choice;  // as `Libraries::choices` would store it
  size_t workspace_bytes;
  bool is_fallback =
      false;  // one of the engines that cuDNN offers only so that every shape has one

  bool operator==(const OfflinePlan& other) const {
    return choice == other.choice && workspace_bytes == other.workspace_bytes;
  }
};

// The plans that would be timed on that card. With none, planning would fail there.
std::vector<OfflinePlan> list_cudnn_plans(const ConvProblem& problem, Precision precision,
                                          const std::string& device_properties_json,
                                          size_t workspace_limit = SIZE_MAX);

inline int count_cudnn_plans(const ConvProblem& problem, Precision precision,
                             const std::string& device_properties_json) {
  return static_cast<int>(list_cudnn_plans(problem, precision, device_properties_json).size());
}

// The plan that a stored choice would give.
std::optional<OfflinePlan> rebuild_cudnn_plan(const ConvProblem& problem, Precision precision,
                                              const std::string& device_properties_json,
                                              const std::string& choice);

}  // namespace ddpm
