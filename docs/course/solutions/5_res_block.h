// A solution to the exercise of the same name.
#pragma once

#include "engine/nn.h"

namespace ddpm::course {

struct Layers {
  GroupNorm norm1;
  Conv2d conv1;
  GroupNorm norm2;
  Conv2d conv2;
};

// x is [batch, height, width, channels], and time is [batch, channels].
inline Tensor res_block(const Layers& layers, const Tensor& x, const Tensor& time) {
  const Tensor h = layers.conv1(silu(layers.norm1(x)));
  const Tensor shift = broadcast(time.reshape({h.dim(0), 1, 1, h.dim(3)}), h.shape());
  return x + layers.conv2(silu(layers.norm2(h + shift)));
}

}  // namespace ddpm::course
