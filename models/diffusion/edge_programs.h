// Small programs that take every branch of diffusion's own kernels.
#pragma once

#include "engine/check/edge_programs.h"

namespace ddpm {

std::vector<EdgeProgram> diffusion_edge_programs();

}  // namespace ddpm
