// The two halves of an autoencoder, made of the U-Net's blocks. Parameter names are diffusers'.
#pragma once

#include <functional>

#include "engine/nn.h"
#include "models/autoencoder/config.h"

namespace ddpm {

using AutoencoderHalf = std::function<Tensor(const Tensor&)>;

// From pictures to the latents' mean and then their log variance. A VQModel gives only the first.
AutoencoderHalf build_encoder(Parameters& parameters, const AutoencoderConfig& config);
// From unscaled latents, which for a VQModel are codes, to pictures.
AutoencoderHalf build_decoder(Parameters& parameters, const AutoencoderConfig& config);

}  // namespace ddpm
