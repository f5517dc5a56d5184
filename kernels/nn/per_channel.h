#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace ddpm::kernels {

// One value for each image and channel, inside a wider matrix. Null stands for zero.
template <class Float>
struct PerChannel {
  Float* data = nullptr;
  int64_t row_stride = 0;

  DDPM_BOTH Float* row(int image) const { return data ? data + image * row_stride : nullptr; }
  DDPM_BOTH float at(int image, int channel) const {
    return data ? data[image * row_stride + channel] : 0;
  }
  DDPM_BOTH void add(int image, int channel, float value) const {
    if (data) data[image * row_stride + channel] += value;
  }
};

}  // namespace ddpm::kernels
