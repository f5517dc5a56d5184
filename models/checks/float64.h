// Kernels' formulas as loops in float64, which share no arithmetic with the kernels.
#pragma once

#include <string>
#include <vector>

namespace ddpm {

// Registers them as variants on the CPU, and returns their kernels' names. Call it once.
std::vector<std::string> register_float64_variants();

}  // namespace ddpm
