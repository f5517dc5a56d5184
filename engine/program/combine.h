// The launch that adds, scales, casts and fills, which autograd and the ops both need.
#pragma once

#include "engine/tensor.h"

namespace ddpm {

// a·x + b·y + c
struct Combination {
  Tensor x = {}, y = {};
  float a = 1, b = 1, c = 0;
};
void launch_combine(const Tensor& out, const Combination& terms, StreamId stream = StreamId::main);

}  // namespace ddpm
