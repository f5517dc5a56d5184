// A solution to the exercise of the same name.
#pragma once

#include "models/diffusion/schedule.h"

namespace ddpm::course {

struct Guesses {
  double labelled, unlabelled, guidance;
};

inline double ddim_step(const Schedule& schedule, int t, int s, double x, Guesses guesses) {
  const Mixture here = schedule.forward(t), there = schedule.forward(s);
  const double noise =
      guesses.unlabelled + guesses.guidance * (guesses.labelled - guesses.unlabelled);
  const double x0 = (x - here.noise * noise) / here.signal;
  return there.signal * x0 + there.noise * noise;
}

}  // namespace ddpm::course
