#include "models/diffusion/denoiser.h"

#include <algorithm>

#include "engine/storage.h"
#include "kernels/core/check.h"

namespace ddpm {

bool DenoiserInput::has_known_timesteps() const {
  return known.t && t.shape() == known.t.shape() &&
         TensorInternals::storage(t) == TensorInternals::storage(known.t);
}

PredictionForm Diffusion::form(int t) const {
  const auto [signal, noise] = schedule.forward(t);
  double a = 0, b = 1;
  if (prediction == Prediction::x0) {
    a = 1;
    b = 0;
  } else if (prediction == Prediction::v) {
    a = -noise;
    b = signal;
  } else if (prediction == Prediction::flow) {
    a = -1;
  } else if (prediction == Prediction::mean) {
    const Posterior posterior = schedule.posterior(t);
    a = posterior.per_x0 + posterior.per_x_t * signal;
    b = posterior.per_x_t * noise;
  }
  // Solves  x_t = signal·x0 + noise·ε  and  m = a·x0 + b·ε.
  const double determinant = signal * b - noise * a;
  return {a, b, b / determinant, -noise / determinant, -a / determinant, signal / determinant};
}

double Diffusion::bound_variance(int t, Variance kind) const {
  if (kind == Variance::large && t > 0) return schedule.beta(t);
  return schedule.posterior(std::max(t, 1)).variance;
}

void Diffusion::check() const {
  DDPM_REQUIRE(schedule.is_flow() == (prediction == Prediction::flow),
               "Prediction::flow and a schedule with a flow_shift need each other");
  DDPM_REQUIRE(!schedule.is_flow() || variance != Variance::learned,
               "a flow's steps add no noise, so it has no variance to learn");
  DDPM_REQUIRE(!schedule.options().zero_snr || prediction != Prediction::eps,
               "with zero terminal SNR the last x_t is the noise itself, so predicting the noise "
               "says nothing of the image: predict v instead");
}

}  // namespace ddpm
