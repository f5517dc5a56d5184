// Refusing a request for a variant that would do nothing.
#pragma once

#include <functional>

namespace ddpm {

// Throws unless each variant that the current device's tuning asks for can serve one of the
// launches that `build` records. It is called on a PlanningDevice.
void check_variant_requests(const std::function<void()>& build);

}  // namespace ddpm
