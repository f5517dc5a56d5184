// The CPU's variants of the optimiser's two passes over the weights.
#pragma once

#include "kernels/optim/adam_ema.h"

namespace ddpm::kernels {

void by_rows(Device& device, const GradSquares& args);
void by_rows(Device& device, const AdamEma& all);

}  // namespace ddpm::kernels
