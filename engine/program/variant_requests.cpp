#include "engine/program/variant_requests.h"

#include <fmt/ranges.h>

#include <set>

#include "engine/program/planning_device.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {

void check_variant_requests(const std::function<void()>& build) {
  const auto requests = current_device()->tuning.variants;
  if (requests.empty()) return;
  const auto planner = std::make_shared<PlanningDevice>(current_device());
  const DeviceScope scope(planner);
  build();

  std::map<std::string, std::set<std::string>> offered;
  const auto offer = [&](const std::string& name, const std::vector<std::string>& variants) {
    for (const std::string& group : {name, std::string("all")}) {
      offered[group].insert(variants.begin(), variants.end());
    }
    if (name.starts_with("conv_")) offered["conv"].insert(variants.begin(), variants.end());
  };
  for (const LaunchInfo& launch : planner->launches) {
    offer(launch.name, launch.variants);
    for (const auto& work : launch.cases) {
      offer(work->kernel, work->variant_names());
      offer(work->kernel, {"plain"});
    }
  }
  for (const auto& [kernel, variant] : requests) {
    std::vector<std::string> kernels;
    kernels.reserve(offered.size());
    for (const auto& entry : offered) kernels.push_back(entry.first);
    const std::string asked = option_name("variant", fmt::format("{}={}", kernel, variant));
    DDPM_REQUIRE(offered.contains(kernel), "{}: no launch here is named {}. Use {}", asked, kernel,
                 fmt::join(kernels, ", "));
    DDPM_REQUIRE(offered.at(kernel).contains(variant),
                 "{}: no such variant serves any shape here, on this device and in "
                 "this precision. Use {}",
                 asked, fmt::join(offered.at(kernel), ", "));
  }
}

}  // namespace ddpm
