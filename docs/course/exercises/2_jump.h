// q(x_t | x_s), for any s < t, in one step. This is right only where s is the image, −1.
// The result means x_t = signal·x_s + noise·ε. `alpha_bar(t)` is ᾱ_t, and `alpha_bar(-1)` is 1.
// Hint: going from the image to s, and then on to t, must be the same as going straight to t.
#pragma once

#include <cmath>

#include "models/diffusion/schedule.h"

namespace ddpm::course {

inline Mixture jump(const Schedule& schedule, int s, int t) {
  const double kept = schedule.alpha_bar(t) * schedule.alpha_bar(s);
  return {.signal = std::sqrt(kept), .noise = std::sqrt(1 - kept)};
}

}  // namespace ddpm::course
