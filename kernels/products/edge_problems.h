// Problems like a given one, which expose an ignored operand or a wrong index. Each changes as
// little as it can, since a variant may serve only a few shapes.
#pragma once

#include "kernels/core/products.h"

namespace ddpm {

std::vector<ConvProblem> edge_problems(const ConvProblem& like);
std::vector<MatmulProblem> edge_problems(const MatmulProblem& like);

}  // namespace ddpm
