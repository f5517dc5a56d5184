#pragma once

#include <optional>

#include "engine/nn.h"
#include "models/diffusion/sampler.h"

namespace ddpm {

// The network that a run trains, as far as the trainer knows it.
struct Trainee {
  Denoiser denoiser;
  Parameters* parameters;
  Diffusion diffusion;
  SamplerOptions sampling;  // how previews are clipped
  // If it takes labels. This is also the label that stands for none.
  std::optional<int> classes = {};
};

}  // namespace ddpm
