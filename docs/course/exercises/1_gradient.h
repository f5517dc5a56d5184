// An op of your own: y = x·xᵀ. The forward pass is right. Mend the gradient.
// Hint: x is used twice, and y[i, j] = Σ_k x[i, k]·x[j, k]. Take it as a·b, with a = x and b = xᵀ.
// `transpose(m, 0, 1)` is mᵀ, and you may call `add_gradient` more than once.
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
