// A solution to the exercise of the same name.
#pragma once

#include "engine/autograd.h"
#include "engine/ops.h"

namespace ddpm::course {

inline Tensor gram(const Tensor& x) {
  const Tensor values = x.detach();
  return with_gradient(matmul(values, transpose(values, 0, 1)), {x}, [=](const Gradient& dy) {
    add_gradient(x, {matmul(dy.values, values)});
    add_gradient(x, {matmul(transpose(dy.values, 0, 1), values)});
  });
}

}  // namespace ddpm::course
