// Which timesteps a sampler visits.
#include <algorithm>
#include <cmath>

#include "kernels/core/check.h"
#include "models/diffusion/sampler.h"

namespace ddpm {

std::vector<int> spaced_timesteps(int timesteps, int steps, Spacing spacing, int steps_offset) {
  DDPM_REQUIRE(steps >= 1 && steps <= timesteps, "sampling takes 1 to {} steps, not {}", timesteps,
               steps);
  const int gaps = std::max(steps - 1, 1);
  std::vector<int> rising(steps);
  for (int i = 0; i < steps; ++i) {
    if (spacing == Spacing::leading) {
      rising[i] = i * (timesteps / steps) + steps_offset;
    } else if (spacing == Spacing::linspace) {
      rising[i] = static_cast<int>(std::nearbyint(i * ((timesteps - 1.0) / gaps)));
    } else if (spacing == Spacing::trailing) {
      // Rounded at every operation as NumPy's arange is, since that decides the ties. Volatile
      // keeps the compiler from fusing the product into the sum.
      const double stride = (timesteps - 1.0 * timesteps / steps) - timesteps;
      const volatile double distance = (steps - 1 - i) * stride;
      rising[i] = static_cast<int>(std::nearbyint(timesteps + distance)) - 1;
    } else {
      const auto square =
          static_cast<int>(int64_t{4} * timesteps * i * i / (int64_t{5} * gaps * gaps));
      rising[i] = std::min(std::max(square, i == 0 ? 0 : rising[i - 1] + 1), timesteps - steps + i);
    }
  }
  DDPM_REQUIRE(
      rising.front() >= 0 && rising.back() < timesteps,
      "{} leading steps with steps_offset {} would reach timestep {}, outside 0 to {}: take "
      "fewer steps, or another spacing",
      steps, steps_offset, rising.front() < 0 ? rising.front() : rising.back(), timesteps - 1);
  return {rising.rbegin(), rising.rend()};
}

}  // namespace ddpm
