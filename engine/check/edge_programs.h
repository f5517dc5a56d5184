// Small programs that expose a wrong kernel where a model's own step may not. Between them they
// give each kernel every optional operand, with and without; sizes that divide by nothing; and more
// than one block.
#pragma once

#include "engine/check/lockstep.h"

namespace ddpm {

struct EdgeProgram {
  std::vector<std::string> kernels;  // that it is meant to try
  MakeProgram make;
};

// For the kernels of the engine's own ops. Convolutions, products and fused attention have edge
// cases of their own, which follow the shape (see Case).
std::vector<EdgeProgram> edge_programs();

}  // namespace ddpm
