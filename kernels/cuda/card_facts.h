// The definition exists only in a build with CUDA.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kernels/core/device.h"

namespace ddpm::cuda {

// The card, the driver, and the libraries as loaded, which may not be those of the build.
void add_card_facts(const Device& gpu, std::vector<std::pair<std::string, std::string>>& facts);

}  // namespace ddpm::cuda
