// An op of your own: y = x·xᵀ. The forward pass is right. Mend the gradient.
// Hint: x is used twice, and y[i, j] = Σ x[i, k]·x[j, k].
#pragma once

#include "engine/autograd.h"
#include "engine/ops.h"

namespace ddpm::course {

inline Tensor gram(const Tensor& x) {
  const Tensor values = x.detach();
  return with_gradient(matmul(values, transpose(values, 0, 1)), {x},
                       [=](const Gradient& dy) { add_gradient(x, {matmul(dy.values, values)}); });
}

}  // namespace ddpm::course
