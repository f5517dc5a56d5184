// Knowing from the plan, before anything is allocated, whether work fits the current device.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace ddpm {

// The memory that `build` would take at its peak. It is called on a PlanningDevice, and should
// make its tensors and prepare its programs, but run nothing. On a GPU, that is with every
// workspace as large as its budget allows.
size_t planned_bytes(const std::function<void()>& build);

// What the current device can give to tensors, after room for its libraries.
size_t usable_bytes();

// The largest batch up to `batch` for which `build(batch)` fits in `available`; 0 if none does.
int largest_fitting_batch(int batch, size_t available, const std::function<void(int)>& build);

// "needs 9.1 GiB, and 7.5 GiB is free on …"
std::string describe_shortage(size_t available, const std::function<void()>& build);

}  // namespace ddpm
