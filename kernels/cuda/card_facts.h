// The definition exists only in a build with CUDA.
#pragma once

#include "kernels/core/device_facts.h"

namespace ddpm::cuda {

// The card, the driver, and the libraries as loaded, which may not be those of the build.
void add_card_facts(const Device& gpu, DeviceFacts& facts);

}  // namespace ddpm::cuda
