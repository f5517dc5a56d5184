// The small kernels that a plan's trial needs.
#pragma once

#include "kernels/core/device.h"

namespace ddpm {

// Spread over ±1. The host can work out any element without reading the device.
DDPM_BOTH float noise_at(uint32_t seed, int64_t index) {
  uint32_t bits = static_cast<uint32_t>(index) * 0x9e3779b1U + (seed + 1) * 0x7f4a7c15U;
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return static_cast<float>(static_cast<int32_t>(bits ^ (bits >> 16))) * 0x1p-31F;
}

// Plans are timed on noise too. A GPU multiplies zeros with less power, and so at a higher clock,
// which would make timings flatter some plans.
void fill_with_noise(Device& device, Output values, int64_t count, uint32_t seed = 0);
void fill_with_nan(Device& device, Output values, int64_t count);

// Part p of P stands for elements p, p + P, p + 2P and so on, and for one chosen element.
struct PartSummary {
  int64_t sample_at;
  float sample;
  uint32_t finite;  // how many are
  uint64_t digest;  // changes if any one of them does
};
// Reads each part's `sample_at`, and fills in the rest.
void summarize(Device& device, Input values, int64_t count, PartSummary* parts, int part_count);

}  // namespace ddpm
