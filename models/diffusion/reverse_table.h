// Each sampler's equations, as the rows of coefficients that reverse_step reads.
#pragma once

#include <vector>

#include "kernels/diffusion/reverse_step.h"
#include "models/diffusion/sampler.h"

namespace ddpm {

struct ReversePath {
  std::vector<kernels::ReverseRow> rows;  // one for each step
  std::vector<float> flow_times;          // what a flow's network is told, instead of a row's t
  Mixture start;                          // of the options' image and noise
};

// Refuses options that are out of range or cannot go together.
ReversePath reverse_path(const Diffusion& diffusion, const SamplerOptions& options);

// What previews and scores are drawn with: at most 20 trailing steps with no fresh noise.
SamplerOptions quick_sampling(const Diffusion& diffusion, SamplerOptions options);

}  // namespace ddpm
