// The small kernels that a trial needs.
#pragma once

#include <vector>

#include "kernels/core/device.h"

namespace ddpm {

// Spread over ±1. The host can work out any element without reading the device.
DDPM_BOTH float noise_at(uint32_t seed, int64_t index) {
  uint32_t bits = static_cast<uint32_t>(index) * 0x9e3779b1U + (seed + 1) * 0x7f4a7c15U;
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return static_cast<float>(static_cast<int32_t>(bits ^ (bits >> 16))) * 0x1p-31F;
}

// mean + spread · noise. Kernels are timed on noise too: a GPU multiplies zeros with less power,
// and so at a higher clock, which would make timings flatter some of them.
void fill_with_noise(Device& device, Output values, int64_t count, uint32_t seed = 0,
                     float spread = 1, float mean = 0);
// The same number as the host sees it: rounded to the type.
double stored_noise(DType type, uint32_t seed, int64_t index, float spread = 1);
void fill_with_nan(Device& device, Output values, int64_t count);

struct Summary {
  int64_t finite = 0;   // how many of the values are
  uint64_t digest = 0;  // changes if any one of them does
};
// These two read a large result where it lies, and wait for the device.
Summary summarize(Device& device, Input values, int64_t count);
std::vector<float> gather(Device& device, Input values, const std::vector<int64_t>& places);

}  // namespace ddpm
