// The forward process and its posterior, in fp64. Equation numbers are those of Ho et al. 2020.
//
// t counts from 0, as the network sees it, so it is the paper's t − 1, and t = −1 is the image.
#pragma once

#include <optional>
#include <vector>

namespace ddpm {

enum class BetaSchedule { linear, scaled_linear, cosine, sigmoid };

struct ScheduleOptions {
  int timesteps = 1000;
  BetaSchedule kind = BetaSchedule::linear;
  double beta_start = 1e-4, beta_end = 0.02;  // the cosine schedule has no use for them
  bool zero_snr = false;                      // rescale so that the last ᾱ is 0 (Lin et al. 2024)
  std::vector<double> betas = {};             // if given, they replace the four fields above
  // If given, the process is flow matching's straight line, which has no betas:
  // x = (1 − σ)·x0 + σ·ε, with σ = shift·u / (1 + (shift − 1)·u) at u = (t + 1) / timesteps.
  std::optional<double> flow_shift = {};
};

// x_later = signal·x_earlier + noise·ε, with ε ~ N(0, I)
struct Mixture {
  double signal, noise;
};

// N(per_x0·x0 + per_x_t·x_t, variance)
struct Posterior {
  double per_x0, per_x_t, variance;
};

// per_x_t·x_t + per_noise·ε
struct MeanFromNoise {
  double per_x_t, per_noise;
};

class Schedule {
 public:
  static constexpr int kMostTimesteps = 100'000;
  static constexpr double kLeastShift = 0.01, kMostShift = 100;

  explicit Schedule(const ScheduleOptions& options = {});

  const ScheduleOptions& options() const { return options_; }
  int timesteps() const { return static_cast<int>(alpha_bars_.size()); }

  bool is_flow() const { return options_.flow_shift.has_value(); }
  // A flow's σ at a fraction u of the way to noise.
  double flow_sigma(double u) const;

  // For a flow, these describe x scaled to a variance of 1.
  double alpha_bar(int t) const { return t < 0 ? 1 : alpha_bars_.at(t); }
  double beta(int t) const { return beta(t, t - 1); }
  // For one long step that skips from `earlier` to t.
  double beta(int t, int earlier) const { return 1 - alpha_bar(t) / alpha_bar(earlier); }
  double signal_to_noise(int t) const { return alpha_bar(t) / (1 - alpha_bar(t)); }
  // Whether so little of the image is left at the end that sampling may start from pure noise.
  bool reaches_noise() const { return alpha_bars_.back() < 0.01; }

  // q(x_t | x_{t−1}), eq. 2
  Mixture forward_step(int t) const;
  // q(x_t | x0), eq. 4; for a flow, its own mixture
  Mixture forward(int t) const;
  // q(x_earlier | x_t, x0), eq. 6 and 7; its variance is β̃_t
  Posterior posterior(int t, int earlier) const;
  Posterior posterior(int t) const { return posterior(t, t - 1); }
  // The same mean from the noise in x_t, eq. 11
  MeanFromNoise posterior_mean_from_noise(int t) const;

 private:
  ScheduleOptions options_;
  std::vector<double> alpha_bars_;
};

}  // namespace ddpm
