// The sampler and spacing that suit a number of steps.
#pragma once

#include "models/diffusion/sampler.h"

namespace ddpm {

// A model's own defaults are meant for every timestep. This changes them for `options.steps`.
SamplerOptions suited_to_steps(const Diffusion& diffusion, SamplerOptions options,
                               bool has_image = false);

// The first timestep of these options, if it is so early that the network expects part of the image
// there, and pure noise would harm the samples.
std::optional<int> early_start(const Diffusion& diffusion, const SamplerOptions& options);

// With `trailing` spacing. A single step of an ε model starts where enough signal is left to tell
// the image from ε: at the last timestep, the network's errors would be all that it draws.
SamplerOptions started_in_noise(const Diffusion& diffusion, SamplerOptions options);

// Whether the large variance leaves visible noise after these options' long strides.
bool strides_leave_noise(const Diffusion& diffusion, const SamplerOptions& options);

}  // namespace ddpm
