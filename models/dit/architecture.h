#pragma once

#include "models/network/architecture.h"

namespace ddpm {

// diffusers' DiTTransformer2DModel, with the presets dit-tiny, dit-s and dit-b.
Architecture dit_architecture();

}  // namespace ddpm
