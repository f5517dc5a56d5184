// The simple loss (Ho et al., eq. 14) and its gradient in one pass:
//
//   loss = Σ weight_t·(prediction − target)²
//   gradient = 2·scale·weight_t·(prediction − target)
//
// A weight for each timestep turns it into the true bound or min-SNR. Layout: [image, values].
// Bytes for each value, in bf16: 2 + 4 read, 2 written.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

// A loss kernel leaves one sum for each run of this many values of an image, to be added in a
// fixed order: atomic adds would make the rounding depend on timing.
constexpr int kLossChunk = 4096;

struct EpsMse {
  int batch, values;
  Input prediction;
  const float* target;
  const int32_t* t;
  const float* weights;  // for each timestep, or null for 1
  float scale;           // of the gradient alone
  float* sums;           // [batch, ⌈values / kLossChunk⌉]
  Output gradient;       // or null
};
extern const Kernel<EpsMse> eps_mse;

// The variant "simple", in eps_mse_simple.cu.
void run_simple(Device& device, const EpsMse& args);

}  // namespace ddpm::kernels
