#include "models/diffusion/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

// ᾱ at a fraction u of the chain (Nichol and Dhariwal 2021, eq. 17), up to a constant factor.
double cosine_alpha_bar(double u) {
  return std::pow(std::cos((u + 0.008) / 1.008 * std::numbers::pi / 2), 2);
}

double scheduled_beta(const ScheduleOptions& options, int t) {
  const double count = options.timesteps, share = t / (count - 1);
  const double start = options.beta_start, end = options.beta_end;
  switch (options.kind) {
    case BetaSchedule::scaled_linear:
      return std::pow(std::lerp(std::sqrt(start), std::sqrt(end), share), 2);
    case BetaSchedule::cosine:
      return std::min(1 - cosine_alpha_bar((t + 1) / count) / cosine_alpha_bar(t / count), 0.999);
    case BetaSchedule::sigmoid:
      return std::lerp(start, end, 1 / (1 + std::exp(6 - 12 * share)));
    default:
      return std::lerp(start, end, share);
  }
}

// Shifts and scales √ᾱ so that its first value is unchanged and its last is 0.
void rescale_to_zero_snr(std::vector<double>& alpha_bars) {
  const double first = std::sqrt(alpha_bars.front()), last = std::sqrt(alpha_bars.back());
  for (double& alpha_bar : alpha_bars) {
    alpha_bar = std::pow((std::sqrt(alpha_bar) - last) * first / (first - last), 2);
  }
}

void require_beta(double beta, const std::string& what) {
  DDPM_REQUIRE(beta > 0 && beta < 1, "{} is {}, but every beta must lie between 0 and 1", what,
               beta);
}

}  // namespace

Schedule::Schedule(const ScheduleOptions& options) : options_(options) {
  const int64_t count = options.betas.empty() ? options.timesteps : std::ssize(options.betas);
  DDPM_REQUIRE(count >= 2 && count <= kMostTimesteps, "a schedule needs 2 to {} timesteps, not {}",
               kMostTimesteps, count);
  options_.timesteps = static_cast<int>(count);
  if (const auto shift = options.flow_shift) {
    DDPM_REQUIRE(*shift >= kLeastShift && *shift <= kMostShift,
                 "a flow's shift must be from {} to {}, not {}", kLeastShift, kMostShift, *shift);
    DDPM_REQUIRE(options.betas.empty() && !options.zero_snr,
                 "a flow has no betas to give or to rescale");
    for (int t = 0; t < count; ++t) {
      const auto [signal, noise] = forward(t);
      alpha_bars_.push_back(signal * signal / (signal * signal + noise * noise));
    }
    return;
  }
  if (options.betas.empty()) {
    require_beta(options.beta_start, "the first beta");
    require_beta(options.beta_end, "the last beta");
  }
  double alpha_bar = 1;
  for (int t = 0; t < count; ++t) {
    const double beta = options.betas.empty() ? scheduled_beta(options, t) : options.betas[t];
    require_beta(beta, fmt::format("beta number {}", t));
    // Kernels divide by √ᾱ and by 1 − ᾱ in fp32.
    DDPM_REQUIRE(beta > 1e-12, "beta number {} is {}: it adds no noise, so raise it", t, beta);
    alpha_bar *= 1 - beta;
    DDPM_REQUIRE(alpha_bar > 1e-60,
                 "nothing of the image is left after {} of {} timesteps: lower the betas", t,
                 count);
    alpha_bars_.push_back(alpha_bar);
  }
  if (options.zero_snr) rescale_to_zero_snr(alpha_bars_);
}

Mixture Schedule::forward_step(int t) const { return {std::sqrt(1 - beta(t)), std::sqrt(beta(t))}; }

double Schedule::flow_sigma(double u) const {
  const double shifted = options_.flow_shift.value_or(1) * u;
  return shifted / (shifted + (1 - u));
}

Mixture Schedule::forward(int t) const {
  if (is_flow()) {
    const double sigma = flow_sigma((t + 1.0) / options_.timesteps);
    return {1 - sigma, sigma};
  }
  return {std::sqrt(alpha_bar(t)), std::sqrt(1 - alpha_bar(t))};
}

Posterior Schedule::posterior(int t, int earlier) const {
  const double step = beta(t, earlier), noise = 1 - alpha_bar(t),
               less_noise = 1 - alpha_bar(earlier);
  return {.per_x0 = std::sqrt(alpha_bar(earlier)) * step / noise,
          .per_x_t = std::sqrt(1 - step) * less_noise / noise,
          .variance = step * less_noise / noise};
}

MeanFromNoise Schedule::posterior_mean_from_noise(int t) const {
  const double per_x_t = 1 / std::sqrt(1 - beta(t));
  return {per_x_t, -per_x_t * beta(t) / std::sqrt(1 - alpha_bar(t))};
}

}  // namespace ddpm
