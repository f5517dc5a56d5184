// Small programs that launch what a model's own steps may not: the other kernels, and the
// branches of the usual ones that only some options take.
#pragma once

#include "engine/check/lockstep.h"

namespace ddpm {

std::vector<MakeProgram> programs_of_rare_launches();

}  // namespace ddpm
