// The two kinds of term in the variational bound, in nats, with their derivatives.
#pragma once

#include <cmath>

#include "kernels/core/portable.h"

namespace ddpm::kernels {

// How a network's second half of channels, w, gives the variance of a reverse step.
enum class VarianceOutput {
  none,
  range,   // log σ² = f·log_high + (1 − f)·log_low, with f = (w + 1)/2 (Nichol and Dhariwal)
  direct,  // σ² = w, as diffusers' `learned`
};

DDPM_BOTH float log_variance_of(VarianceOutput form, float w, float log_low, float log_high) {
  if (form == VarianceOutput::direct) return logf(greater(w, 1e-20F));
  return log_low + (w + 1) / 2 * (log_high - log_low);
}

struct BoundTermValue {
  float nats;
  float d_mean;          // by the model's mean
  float d_log_variance;  // by the model's log σ²
};

// KL(N(μ, σ̃²) ‖ N(μ + mean_error, σ²))
DDPM_BOTH BoundTermValue gaussian_kl(float mean_error, float true_log_variance,
                                     float log_variance) {
  const float gap = true_log_variance - log_variance, precision = expf(-log_variance);
  const float distance = mean_error * mean_error * precision;
  const float ratio_less_one = expm1f(gap);  // the variances are often nearly equal
  return {0.5F * (ratio_less_one - gap + distance), mean_error * precision,
          -0.5F * (ratio_less_one + distance)};
}

// log P(Z > z) for Z ~ N(0, 1). Past where erfc underflows, its asymptotic series takes over.
DDPM_BOTH double log_upper_tail(double z) {
  if (z < 30) return log(0.5 * erfc(z * 0.7071067811865476));
  return -0.5 * z * z - log(z * 2.5066282746310002) + log1p(-1 / (z * z));
}

// −log of the mass that N(x0 + mean_error, σ²) gives to x0's bin, one of 256 over [−1, 1], the
// outer two open (Ho et al., eq. 13).
DDPM_BOTH BoundTermValue discretised_gaussian(float x0, float mean_error, float log_variance) {
  constexpr double kHalfBin = 1.0 / 255;
  const double inverse_sigma = exp(-0.5 * log_variance);
  // Mirrored so that the bin lies above the mean, where tails are small and do not cancel.
  const double side = mean_error > 0 ? -1 : 1;
  const bool open_near = side * x0<-0.999, open_far = side * x0> 0.999;
  const double near = (-side * mean_error - kHalfBin) * inverse_sigma;
  const double far = (-side * mean_error + kHalfBin) * inverse_sigma;

  double log_mass = log_upper_tail(open_near ? -far : near);
  if (!open_near && !open_far) log_mass += log(-expm1(log_upper_tail(far) - log_mass));
  const auto density_over_mass = [&](double z, bool open) {
    return open ? 0 : exp(-0.5 * z * z - 0.9189385332046728 - log_mass);
  };
  const double at_near = density_over_mass(near, open_near);
  const double at_far = density_over_mass(far, open_far);
  return {static_cast<float>(-log_mass),
          static_cast<float>(side * inverse_sigma * (at_far - at_near)),
          static_cast<float>(0.5 * (far * at_far - near * at_near))};
}

}  // namespace ddpm::kernels
