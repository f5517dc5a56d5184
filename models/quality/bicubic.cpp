#include "models/quality/bicubic.h"

#include <algorithm>
#include <cmath>

namespace ddpm {
namespace {

// Keys 1981.
double cubic_kernel(double distance, double a) {
  const double x = std::abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// The filter widens when it shrinks, and taps outside the image are dropped.
Taps pillow_taps(int output, int from, int to) {
  const double step = 1.0 * from / to, spread = std::max(step, 1.0), centre = (output + 0.5) * step;
  const int first = std::max(static_cast<int>(std::floor(centre - 2 * spread + 0.5)), 0);
  const int end = std::min(static_cast<int>(std::floor(centre + 2 * spread + 0.5)), from);
  Taps taps;
  double total = 0;
  for (int i = first; i < end; ++i)
    total += taps.emplace_back(i, cubic_kernel((i + 0.5 - centre) / spread, -0.5)).second;
  for (auto& tap : taps) tap.second /= total;
  return taps;
}

// From [lines, from, run] to [lines, to, run], in fixed point.
std::vector<uint8_t> resize_axis(std::span<const uint8_t> in, int64_t lines, int from, int to,
                                 int64_t run) {
  constexpr int kFractionBits = 22;
  std::vector<uint8_t> out(lines * to * run);
  std::vector<int32_t> sums(lines * run);
  for (int output = 0; output < to; ++output) {
    std::fill(sums.begin(), sums.end(), 1 << (kFractionBits - 1));
    for (const auto& [input, weight] : pillow_taps(output, from, to)) {
      const auto fixed = static_cast<int32_t>(std::lround(weight * (1 << kFractionBits)));
      for (int64_t line = 0; line < lines; ++line) {
        for (int64_t i = 0; i < run; ++i)
          sums[line * run + i] += fixed * in[(line * from + input) * run + i];
      }
    }
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t i = 0; i < run; ++i)
        out[(line * to + output) * run + i] =
            std::clamp(sums[line * run + i] >> kFractionBits, 0, 255);
    }
  }
  return out;
}

}  // namespace

std::vector<Taps> pytorch_bicubic_taps(int from, int to, double step) {
  std::vector<Taps> all(to);
  for (int output = 0; output < to; ++output) {
    const double at = (output + 0.5) * step - 0.5;
    const auto below = static_cast<int>(std::floor(at));
    for (int i = below - 1; i <= below + 2; ++i)
      all[output].emplace_back(std::clamp(i, 0, from - 1), cubic_kernel(i - at, -0.75));
  }
  return all;
}

std::vector<uint8_t> pillow_bicubic(std::span<const uint8_t> image, ImageShape shape, int side) {
  const std::vector<uint8_t> wide =
      resize_axis(image, shape.height, shape.width, side, shape.channels);
  return resize_axis(wide, 1, shape.height, side, int64_t{side} * shape.channels);
}

}  // namespace ddpm
