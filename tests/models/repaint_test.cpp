// RePaint's resampling.
#include "models/diffusion/reverse_table.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using Resampling = WithDevice;

SamplerOptions half_known(int steps, int resample, std::optional<int> jump) {
  return {.steps = steps,
          .spacing = Spacing::trailing,
          .image = {0.8, 0},
          .mask = {0, 1},
          .resample = resample,
          .jump = jump};
}

TEST(ResamplingPath, CallsTheNetworkWhereDiffusersDoes) {
  std::vector<int> called;
  for (const auto& row : reverse_path({Schedule({.timesteps = 6})}, half_known(6, 2, 2)).rows)
    called.push_back(row.t);
  EXPECT_EQ(called, std::vector({5, 4, 3, 2, 3, 2, 1, 0, 1, 0}));
  EXPECT_EQ(reverse_path({}, half_known(250, 10, {})).rows.size(), 2410U);
}

TEST(ResamplingPath, RisesByTheForwardStepsThatItUndoes) {
  const Schedule schedule;
  const auto rows = reverse_path({schedule}, half_known(10, 2, 2)).rows;
  double kept = 1;  // row 3 lands on t = 599, and row 4 starts again from 799
  for (int t = 600; t <= 799; ++t) kept *= 1 - schedule.beta(t);
  EXPECT_EQ(rows[4].t, 799);
  EXPECT_NEAR(rows[3].rise_signal, std::sqrt(kept), 1e-6);
  EXPECT_NEAR(rows[3].rise_noise, std::sqrt(1 - kept), 1e-6);
  EXPECT_EQ(rows[5].rise_noise, 0);
}

// Two pixels that are always equal, and N(0, 0.25): the drawn one should copy the known one.
TEST_P(Resampling, FitsTheDrawnPartToItsSurroundings) {
  const Diffusion diffusion = {Schedule({.timesteps = 100, .kind = BetaSchedule::cosine}),
                               Prediction::x0};
  std::vector<float> gains;
  for (int t = 0; t < 100; ++t) {
    const auto [signal, noise] = diffusion.schedule.forward(t);
    gains.insert(gains.end(), 2, signal / 4 / (signal * signal / 2 + noise * noise));
  }
  const Tensor table = Tensor::from(gains, {100, 2}), ones = Tensor::from({1, 1, 1, 1}, {2, 2});
  const Denoiser exact = [&](const DenoiserInput& in) {
    const Tensor sums = matmul(in.x.reshape({-1, 2}), ones);
    return (embedding(table, in.t) * sums).reshape(in.x.shape());
  };
  // All is linear, so the two pixels' means follow RePaint's steps with the noise left out.
  const auto expected_mean = [&](int resample) {
    const Schedule& schedule = diffusion.schedule;
    double known = 0, drawn = 0;
    for (int top = 99; top > 0; top -= 20) {
      for (int turn = 0; turn < (top == 99 ? 1 : resample); ++turn) {
        const double rise = turn == 0 ? 1 : std::sqrt(1 - schedule.beta(top, top - 20));
        known *= rise;
        drawn *= rise;
        for (int t = top; t > top - 20; t -= 5) {
          const Posterior step = schedule.posterior(t, t - 5);
          drawn = step.per_x0 * gains[2 * t] * (known + drawn) + step.per_x_t * drawn;
          known = schedule.forward(t - 5).signal * 0.8;
        }
      }
    }
    return drawn;
  };
  constexpr int kImages = 1024;
  for (const int resample : {1, 8}) {
    const std::vector<float> x =
        Sampler(exact, diffusion, {1, 2, 1}, kImages, half_known(20, resample, {})).draw();
    double mean = 0;
    for (size_t i = 0; i < x.size(); i += 2) {
      ASSERT_EQ(x[i], 0.8F);
      mean += x[i + 1] / kImages;
    }
    EXPECT_NEAR(mean, expected_mean(resample), 0.015) << resample;
  }
  EXPECT_GT(expected_mean(8), expected_mean(1) + 0.05);
}

DDPM_ON_EACH_DEVICE(Resampling);

}  // namespace
}  // namespace ddpm::test
