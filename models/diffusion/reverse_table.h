// Each sampler's equations, as the rows of coefficients that reverse_step reads.
#pragma once

#include <vector>

#include "kernels/diffusion/reverse_step.h"
#include "models/diffusion/sampler.h"

namespace ddpm {

// A row for each step. Refuses options that are out of range or cannot go together.
std::vector<kernels::ReverseRow> reverse_table(const Diffusion& diffusion,
                                               const SamplerOptions& options);

}  // namespace ddpm
