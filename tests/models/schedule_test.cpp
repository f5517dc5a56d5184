// The forward process, its posterior, and the timesteps that samplers visit.
#include <algorithm>
#include <cmath>
#include <functional>

#include "models/diffusion/objective.h"
#include "models/diffusion/sampler.h"
#include "tests/support/files.h"

namespace ddpm::test {
namespace {

std::vector<Schedule> every_schedule() {
  return {Schedule(),
          Schedule({.kind = BetaSchedule::scaled_linear}),
          Schedule({.timesteps = 50, .kind = BetaSchedule::cosine}),
          Schedule({.kind = BetaSchedule::sigmoid}),
          Schedule({.betas = {0.1, 0.5, 0.2, 0.9}}),
          Schedule({.zero_snr = true})};
}

TEST(Schedules, HaveThePublishedValues) {
  EXPECT_NEAR(Schedule().alpha_bar(0), 0.9999, 1e-12);
  EXPECT_NEAR(Schedule().alpha_bar(499), 0.0785872, 1e-7);
  EXPECT_NEAR(Schedule().alpha_bar(999), 4.03583e-5, 1e-10);
  EXPECT_NEAR(Schedule().forward(0).noise, 0.01, 1e-12);
  EXPECT_NEAR(Schedule().forward(9).noise, 0.04353, 1e-5);

  const Schedule cosine({.kind = BetaSchedule::cosine});
  EXPECT_NEAR(cosine.beta(0), 4.12842e-5, 1e-10);
  EXPECT_NEAR(cosine.beta(999), 0.999, 1e-12);
  EXPECT_NEAR(cosine.alpha_bar(999), 2.42877e-9, 1e-14);

  const Schedule scaled({3, BetaSchedule::scaled_linear, 0.01, 0.09});
  EXPECT_NEAR(scaled.beta(1), 0.04, 1e-12);
  const Schedule sigmoid({3, BetaSchedule::sigmoid, 0.1, 0.3});
  EXPECT_NEAR(sigmoid.beta(0), 0.1 + 0.2 * 0.0024726232, 1e-10);
  EXPECT_NEAR(sigmoid.beta(1), 0.2, 1e-12);
}

TEST(Schedules, ZeroSnrKeepsTheFirstStepAndEndsInPureNoise) {
  const Schedule schedule({.zero_snr = true});
  EXPECT_NEAR(schedule.alpha_bar(0), 0.9999, 1e-12);
  EXPECT_EQ(schedule.alpha_bar(999), 0);
  EXPECT_REFUSED((Diffusion{schedule, Prediction::eps}.check()), "predict v");
  for (const Prediction prediction : {Prediction::v, Prediction::x0, Prediction::mean}) {
    for (const Loss loss : {Loss::min_snr, Loss::vlb}) {
      for (int t = 0; t < 1000; ++t) {
        ASSERT_TRUE(std::isfinite(loss_weight({schedule, prediction}, loss, t))) << t;
      }
    }
  }
}

TEST(Schedules, BadBetasAreRefusedAndShortChainsNoticed) {
  for (const double beta : {0.0, 1.0, -0.1, 1.5, double{NAN}}) {
    EXPECT_REFUSED(Schedule({.beta_start = beta}), "between 0 and 1");
    EXPECT_REFUSED(Schedule({.beta_end = beta}), "between 0 and 1");
    EXPECT_REFUSED(Schedule({.betas = {0.1, beta}}), "beta number 1");
  }
  const Schedule short_chain({.timesteps = 100});
  EXPECT_NEAR(short_chain.alpha_bar(99), 0.3636, 1e-4);
  EXPECT_FALSE(short_chain.reaches_noise());
  EXPECT_TRUE(Schedule().reaches_noise());
}

TEST(ForwardProcess, ChainedStepsHaveTheClosedFormsMeanAndVariance) {
  for (const Schedule& schedule : every_schedule()) {
    double mean = 1, variance = 0;
    for (int t = 0; t < schedule.timesteps(); ++t) {
      const auto [signal, noise] = schedule.forward_step(t);
      mean *= signal;
      variance = signal * signal * variance + noise * noise;
      ASSERT_NEAR(mean, schedule.forward(t).signal, 1e-12);
      ASSERT_NEAR(variance, std::pow(schedule.forward(t).noise, 2), 1e-12);
    }
  }
}

// Bayes' rule for Gaussians: precisions add, and so do means weighted by them.
TEST(ForwardProcess, ThePosteriorIsBayesRule) {
  for (const Schedule& schedule : every_schedule()) {
    for (int t = 1; t < schedule.timesteps(); ++t) {
      const Mixture prior = schedule.forward(t - 1), step = schedule.forward_step(t);
      const double variance =
          1 / (std::pow(prior.noise, -2) + std::pow(step.signal / step.noise, 2));
      const Posterior posterior = schedule.posterior(t);
      ASSERT_NEAR(posterior.variance / variance, 1, 1e-9);
      ASSERT_NEAR(posterior.per_x0, variance * prior.signal / std::pow(prior.noise, 2), 1e-9);
      ASSERT_NEAR(posterior.per_x_t, variance * step.signal / std::pow(step.noise, 2), 1e-9);
    }
  }
}

TEST(ForwardProcess, TheTwoFormsOfThePosteriorMeanAgree) {
  const double x0 = 0.3, eps = -1.7;
  for (const Schedule& schedule : every_schedule()) {
    for (int t = 0; t < schedule.timesteps() && schedule.alpha_bar(t) > 0; ++t) {
      const double x_t = schedule.forward(t).signal * x0 + schedule.forward(t).noise * eps;
      const Posterior from_image = schedule.posterior(t);
      const MeanFromNoise from_noise = schedule.posterior_mean_from_noise(t);
      ASSERT_NEAR(from_image.per_x0 * x0 + from_image.per_x_t * x_t,
                  from_noise.per_x_t * x_t + from_noise.per_noise * eps, 1e-9);
    }
  }
}

TEST(LossWeights, AreThePapers) {
  const Schedule schedule;
  for (const int t : {0, 1, 10, 500, 999}) {
    const double beta = schedule.beta(t), snr = schedule.signal_to_noise(t);
    for (const Variance variance : {Variance::small, Variance::large}) {
      const double sigma_squared =
          variance == Variance::large && t > 0 ? beta : schedule.posterior(std::max(t, 1)).variance;
      const double ho =
          beta * beta / (2 * sigma_squared * (1 - beta) * (1 - schedule.alpha_bar(t)));
      EXPECT_NEAR(loss_weight({schedule, Prediction::eps, variance}, Loss::vlb, t) / ho, 1, 1e-9);
    }
    const double capped = std::min(snr, 5.0);
    EXPECT_NEAR(loss_weight({schedule, Prediction::eps}, Loss::min_snr, t), capped / snr, 1e-9);
    EXPECT_NEAR(loss_weight({schedule, Prediction::x0}, Loss::min_snr, t), capped, 1e-9);
    EXPECT_NEAR(loss_weight({schedule, Prediction::v}, Loss::min_snr, t), capped / (snr + 1), 1e-9);
  }
}

TEST(Spacings, MatchDiffusersAndTheDdimPaper) {
  using List = std::vector<int>;
  EXPECT_EQ(spaced_timesteps(1000, 7, Spacing::leading), (List{852, 710, 568, 426, 284, 142, 0}));
  EXPECT_EQ(spaced_timesteps(1000, 7, Spacing::linspace), (List{999, 832, 666, 500, 333, 166, 0}));
  EXPECT_EQ(spaced_timesteps(1000, 7, Spacing::trailing),
            (List{999, 856, 713, 570, 428, 285, 142}));
  EXPECT_EQ(spaced_timesteps(1000, 5, Spacing::quadratic), (List{800, 450, 200, 50, 0}));
  EXPECT_EQ(spaced_timesteps(1000, 2, Spacing::leading, 1), (List{501, 1}));
}

TEST(Spacings, GiveExactlyThatManyFallingTimesteps) {
  for (const Spacing spacing :
       {Spacing::leading, Spacing::linspace, Spacing::trailing, Spacing::quadratic}) {
    for (const int timesteps : {2, 7, 100, 1000}) {
      for (int steps = 1; steps <= timesteps; ++steps) {
        const std::vector<int> list = spaced_timesteps(timesteps, steps, spacing);
        ASSERT_EQ(std::ssize(list), steps);
        ASSERT_EQ(std::ranges::adjacent_find(list, std::less_equal{}), list.end()) << steps;
        ASSERT_TRUE(list.front() < timesteps && list.back() >= 0) << steps;
      }
    }
  }
}

TEST(Spacings, NameTheValidRange) {
  EXPECT_REFUSED(spaced_timesteps(1000, 0, Spacing::leading), "1 to 1000");
  EXPECT_REFUSED(spaced_timesteps(1000, 1001, Spacing::trailing), "1 to 1000");
  EXPECT_REFUSED(spaced_timesteps(1000, 1000, Spacing::leading, 1), "0 to 999");
}

}  // namespace
}  // namespace ddpm::test
