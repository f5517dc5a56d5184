// One term of the variational bound (Ho et al., eq. 5) for each image, at that image's t:
//
//   KL(q(x_{t−1} | x_t, x0) ‖ p(x_{t−1} | x_t)),  or at the first step  −log p(x0 | x_1)
//
// Both means are the same function of x_t and an image, so they differ by
// mean_per_x0·(x̂0 − x0), and x̂0 − x0 = x0_per_output·(prediction − target): x_t is not needed.
// It scores models, and with its gradient it trains those that learn their variance.
// Layout: [image, pixel, channel]; a learned variance follows the prediction within each pixel.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/diffusion/eps_mse.h"
#include "kernels/diffusion/gaussian.h"

namespace ddpm::kernels {

struct BoundRow {
  float x0_per_output, mean_per_x0;
  float log_posterior_variance;
  float log_low, log_high;  // the model's variance, which is log_low unless it is learned
  float square_weight;
};

// loss = square_weight·(prediction − target)² + bound_weight·term
struct BoundTerm {
  int batch, values, channels;
  int output_channels;  // `channels`, or twice that
  VarianceOutput variance;
  bool clamp_x0;    // to [−1, 1]; for scoring only
  bool train_mean;  // false: the term's gradient reaches only the variance, as in the hybrid loss
  float bound_weight;
  Input output;
  const float *target, *x0;
  const int32_t* t;
  const BoundRow* table;
  float scale;      // of the gradient alone
  float* sums;      // [batch, ⌈values / kLossChunk⌉]
  Output gradient;  // or null; it needs VarianceOutput::range
};
extern const Kernel<BoundTerm> bound_term;

}  // namespace ddpm::kernels
