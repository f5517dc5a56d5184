// Timing work on a device, by the device's own clock.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/core/device.h"

namespace ddpm {

double median_of(std::vector<double> values);

// From the start to the end of what `work` queues.
double milliseconds_of(Device& device, const std::function<void()>& work);

// The median time of `work` as part of a graph, which is how it will run. Work that proves to take
// over `enough` milliseconds is not timed further. Work that cannot be captured throws Error.
double milliseconds_each(Device& device, const std::function<void()>& work,
                         double enough = INFINITY);

}  // namespace ddpm
