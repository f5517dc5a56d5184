// Both backends refuse the same problems, so that a CPU test notices what a GPU would reject.
#pragma once

#include "kernels/core/libraries.h"

namespace ddpm {

void check_problem(const ConvProblem& problem);
void check_problem(const MatmulProblem& problem);

}  // namespace ddpm
