// The table of `ddpm bench kernels`.
#pragma once

#include "apps/command.h"
#include "models/checks/benchmark.h"

namespace ddpm::app {

// `inputs` is "model" or "large".
void add_kernels(Outcome& outcome, const char* inputs, const std::vector<VariantTime>& rows,
                 const std::optional<Ceilings>& ceilings);

}  // namespace ddpm::app
