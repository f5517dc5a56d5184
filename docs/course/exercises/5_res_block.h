// The U-Net's residual block, from separate ops. This one ignores the timestep, and has no residual
// connection. Add both.
// Hint: `+` needs equal shapes. `time.reshape({…})` can make it [batch, 1, 1, channels], and
// `broadcast(tensor, h.shape())` then repeats it at every pixel. `h.dim(0)` is h's first size.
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
inline Tensor res_block(const Layers& layers, const Tensor& x,
                        [[maybe_unused]] const Tensor& time) {
  const Tensor h = layers.conv1(silu(layers.norm1(x)));
  return layers.conv2(silu(layers.norm2(h)));
}

}  // namespace ddpm::course
