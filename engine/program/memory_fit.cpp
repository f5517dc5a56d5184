#include "engine/program/memory_fit.h"

#include <algorithm>

#include "engine/describe_bytes.h"
#include "engine/program/planning_device.h"
#include "engine/storage.h"
#include "kernels/core/check.h"

namespace ddpm {

size_t planned_bytes(const std::function<void()>& build) {
  const auto planner = std::make_shared<PlanningDevice>(current_device());
  planner->libraries().assumes_most_memory = current_device()->is_cuda();
  const DeviceScope scope(planner);
  try {
    build();
  } catch (const TensorTooLarge&) {
    return SIZE_MAX;
  }
  return planner->peak_bytes();
}

size_t usable_bytes() {
  // On a GPU: the libraries' code, and the graphs. Their workspaces are in the plan.
  const size_t reserve = current_device()->is_cuda() ? 512 << 20 : 64 << 20;
  return std::max(current_device()->free_bytes(), reserve) - reserve;
}

int largest_fitting_batch(int batch, size_t available, const std::function<void(int)>& build) {
  const auto fits = [&](int size) { return planned_bytes([&] { build(size); }) <= available; };
  if (fits(batch)) return batch;
  int fitting = 0, too_large = batch;
  while (too_large - fitting > 1) {
    const int middle = fitting + (too_large - fitting) / 2;
    (fits(middle) ? fitting : too_large) = middle;
  }
  return fitting;
}

std::string describe_shortage(size_t available, const std::function<void()>& build) {
  const size_t needed = planned_bytes(build);
  if (needed == SIZE_MAX) return "needs a tensor of over 2^31 elements";
  return fmt::format("needs {}, and {} is free on {}", describe_bytes(static_cast<double>(needed)),
                     describe_bytes(static_cast<double>(available)), current_device()->name());
}

}  // namespace ddpm
