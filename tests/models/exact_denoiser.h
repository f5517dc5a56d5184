// The best possible denoiser for data whose distribution is known.
#pragma once

#include "models/diffusion/denoiser.h"

namespace ddpm::test {

// Each value is drawn by itself: N(high, σ²) with probability `share_high`, or else N(low, σ²).
// Label 0 means the low part, label 1 the high part, and label 2 either.
struct TwoGaussians {
  double low, high, sigma, share_high = 0.5;
};

// E[x0 | x_t] in float64, put in the diffusion's form by the papers' own formulas. With a learned
// variance, the second half of the channels is `w`.
Denoiser exact_denoiser(const Diffusion& diffusion, TwoGaussians data, float w = 0);

}  // namespace ddpm::test
