#pragma once

#include "models/network/architecture.h"

namespace ddpm {

// diffusers' UNet2DModel, with the presets tiny, small, cifar10 and celebahq256.
Architecture unet_architecture();

}  // namespace ddpm
