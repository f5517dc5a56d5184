// A sampling loop with two faults. Both would compile, run and give pictures of some kind.
// Hint: follow the first two steps by hand, and compare them with chapter 4's DDPM step.
#pragma once

#include <cmath>
#include <functional>

#include "engine/ops.h"
#include "models/diffusion/schedule.h"

namespace ddpm::course {

using NoisePredictor = std::function<Tensor(const Tensor& x_t, int t)>;

inline Tensor sampling_loop(const NoisePredictor& network, const Schedule& schedule,
                            const Shape& shape) {
  uint64_t seed = 0;
  Tensor x = Tensor::randn(shape, seed);
  for (int t = 0; t < schedule.timesteps(); ++t) {
    const Mixture mix = schedule.forward(t);
    const Tensor x0 = (1 / mix.signal) * (x - mix.noise * network(x, t));
    const Posterior step = schedule.posterior(t);
    const Tensor z = Tensor::randn(shape, seed);
    x = step.per_x0 * x0 + step.per_x_t * x + std::sqrt(step.variance) * z;
  }
  return x;
}

}  // namespace ddpm::course
