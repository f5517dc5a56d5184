// A guided DDIM step with η = 0, for one value, from t down to s. The network has guessed the noise
// with the label and without it. This ignores the guidance, and leaves ε̂ out of x_s.
// A Mixture's `signal` is √ᾱ, and its `noise` is √(1 − ᾱ).
#pragma once

#include "models/diffusion/schedule.h"

namespace ddpm::course {

struct Guesses {
  double labelled, unlabelled, guidance;
};

inline double ddim_step(const Schedule& schedule, int t, int s, double x, Guesses guesses) {
  const Mixture here = schedule.forward(t), there = schedule.forward(s);
  const double noise = guesses.labelled;
  const double x0 = (x - here.noise * noise) / here.signal;
  return there.signal * x0;
}

}  // namespace ddpm::course
