// The weight w in L_{t−1} = w·(v − v̂)², for a network that predicts v, with σ² = β̃.
// This is the weight for one that predicts x0. Hint: write x̂0 in terms of x_t and v̂, by taking ε
// out of the equations for x_t and v. `schedule.alpha_bar(t)` is ᾱ_t.
#pragma once

#include "models/diffusion/schedule.h"

namespace ddpm::course {

inline double weight_of_v(const Schedule& schedule, int t) {
  const Posterior posterior = schedule.posterior(t);
  return posterior.per_x0 * posterior.per_x0 / (2 * posterior.variance);
}

}  // namespace ddpm::course
