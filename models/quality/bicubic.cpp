#include "models/quality/bicubic.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/data/fit.h"

namespace ddpm {
namespace {

// From [lines, from, run] to [lines, to, run], in fixed point.
std::vector<uint8_t> resize_axis(std::span<const uint8_t> in, int64_t lines, int from, int to,
                                 int64_t run) {
  constexpr int kFractionBits = 22;
  const double step = 1.0 * from / to;
  std::vector<uint8_t> out(lines * to * run);
  std::vector<int32_t> sums(lines * run);
  for (int output = 0; output < to; ++output) {
    std::fill(sums.begin(), sums.end(), 1 << (kFractionBits - 1));
    const auto [first, weights] = pillow_window((output + 0.5) * step, step, from);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int tap = 0; tap < std::ssize(weights); ++tap) {
      const auto fixed =
          static_cast<int32_t>(std::lround(weights[tap] / total * (1 << kFractionBits)));
      for (int64_t line = 0; line < lines; ++line) {
        for (int64_t i = 0; i < run; ++i)
          sums[line * run + i] += fixed * in[(line * from + first + tap) * run + i];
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
