// A solution to the exercise of the same name.
#pragma once

#include "models/diffusion/schedule.h"

namespace ddpm::course {

inline double weight_of_v(const Schedule& schedule, int t) {
  const Posterior posterior = schedule.posterior(t);
  const double x0_per_v_squared = 1 - schedule.alpha_bar(t);  // x0 = √ᾱ·x_t − √(1 − ᾱ)·v
  return x0_per_v_squared * posterior.per_x0 * posterior.per_x0 / (2 * posterior.variance);
}

}  // namespace ddpm::course
