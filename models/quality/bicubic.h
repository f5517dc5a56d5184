// Two bicubic filters, to the letter: another filter moves DINOv2's features by up to a fifth.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "engine/image_shape.h"

namespace ddpm {

// What one output is the sum of: each input's index and weight.
using Taps = std::vector<std::pair<int, double>>;

// Of torch.nn.functional.interpolate, where outputs lie `step` inputs apart.
std::vector<Taps> pytorch_bicubic_taps(int from, int to, double step);

// Pillow's Image.resize to a square, bit for bit.
std::vector<uint8_t> pillow_bicubic(std::span<const uint8_t> image, ImageShape shape, int side);

}  // namespace ddpm
