// Softmax along rows. Scores and their gradients are fp32, since an error in a score becomes a
// relative error in a probability. Bytes: each operand once; a row's second and third reading hit
// the first-level cache.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

// p = exp(s − max s) / Σ exp(s − max s)
struct Softmax {
  int64_t rows;
  int columns;
  const float* scores;
  Output probabilities;
};
extern const Kernel<Softmax> softmax;

// ds = p·(dp − Σ p·dp)
struct SoftmaxBackward {
  int64_t rows;
  int columns;
  Input probabilities;
  const float* d_probabilities;
  Output d_scores;
};
extern const Kernel<SoftmaxBackward> softmax_backward;

}  // namespace ddpm::kernels
