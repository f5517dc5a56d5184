// The folder of a network that is not the U-Net: its parameters, and diffusers' scheduler config.
#pragma once

#include "engine/io/state_dict.h"
#include "models/diffusion/denoiser.h"

namespace ddpm {

// Each file is replaced atomically, and the weights come last.
void write_saved_model(const Path& folder, const Diffusion& diffusion, const Layout& layout,
                       std::span<const float> weights);

}  // namespace ddpm
