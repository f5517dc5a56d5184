// A solution to the exercise of the same name.
#pragma once

#include <cmath>

#include "models/diffusion/schedule.h"

namespace ddpm::course {

inline Mixture jump(const Schedule& schedule, int s, int t) {
  const double kept = schedule.alpha_bar(t) / schedule.alpha_bar(s);
  return {.signal = std::sqrt(kept), .noise = std::sqrt(1 - kept)};
}

}  // namespace ddpm::course
