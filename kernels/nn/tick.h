// Moves a random clock to its next step, on the device, where a replay can do it.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/random.h"

namespace ddpm::kernels {

struct Tick {
  Clock* clock;
};
extern const Kernel<Tick> tick;

}  // namespace ddpm::kernels
