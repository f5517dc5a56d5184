// The variational bound and the training losses, on data whose best denoiser is known.
#include <algorithm>
#include <numbers>
#include <set>

#include "models/diffusion/likelihood.h"
#include "tests/models/exact_denoiser.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using TheBound = WithDevice;

constexpr TwoGaussians kPixels = {0.1, 0.1, 0.2};

Schedule short_schedule() {
  return Schedule({.timesteps = 100, .beta_start = 1e-4, .beta_end = 0.2});
}

Dataset gaussian_images(int count) {
  const ImageShape shape = {16, 16, 2};
  std::vector<std::byte> pixels;
  for (const float z : random_values(count * shape.values(), 3)) {
    pixels.push_back(
        static_cast<std::byte>(std::clamp(std::lround((1.1 + 0.2 * z) * 127.5), 0L, 255L)));
  }
  return {shape, DType::u8, pixels};
}

Score bound_of(const Diffusion& diffusion, int images = 2, float w = 0) {
  return Scorer(exact_denoiser(diffusion, kPixels, w), diffusion, gaussian_images(images),
                {Metric::bpd, diffusion.variance})
      .bound(*single_process());
}

// The denoiser takes a flat grey of 0.2 for one of 0.5.
TEST_P(TheBound, EachKlIsTheWeightedNoiseErrorPlusAConstant) {
  const Schedule schedule = short_schedule();
  const Dataset grey({4, 4, 1}, DType::u8, std::vector(16, std::byte{153}));  // x0 = 0.2
  for (const Variance variance : {Variance::small, Variance::large}) {
    const Diffusion diffusion = {schedule, Prediction::eps, variance};
    const Score score =
        Scorer(exact_denoiser(diffusion, {0.5, 0.5, 0}), diffusion, grey, {Metric::bpd, variance})
            .bound(*single_process());
    for (int t = 1; t < 100; ++t) {
      const double squared_noise_error = 0.3 * 0.3 * schedule.signal_to_noise(t);
      const double ratio = schedule.posterior(t).variance / diffusion.bound_variance(t, variance);
      const double nats = loss_weight(diffusion, Loss::vlb, t) * squared_noise_error +
                          (ratio - 1 - std::log(ratio)) / 2;
      ASSERT_NEAR(score.by_timestep[t] * std::numbers::ln2 / nats, 1, 1e-3) << t;
    }
    const double kept = schedule.alpha_bar(99);
    EXPECT_NEAR(score.prior * std::numbers::ln2, (kept * 0.04 - kept - std::log(1 - kept)) / 2,
                1e-11);
  }
}

TEST_P(TheBound, IsTheSameForEveryPrediction) {
  const Score from_eps = bound_of({short_schedule()});
  for (const Prediction prediction : {Prediction::x0, Prediction::v, Prediction::mean}) {
    EXPECT_LT(
        relative_error(bound_of({short_schedule(), prediction}).by_timestep, from_eps.by_timestep),
        1e-4);
  }
}

TEST_P(TheBound, LiesJustAboveTheEntropyForTheBestDenoiser) {
  const double entropy = std::log2(0.2 * 127.5 * std::sqrt(2 * std::numbers::pi * std::numbers::e));
  const Score score = bound_of({Schedule(), Prediction::eps, Variance::large}, 4);
  EXPECT_DOUBLE_EQ(score.total, score.prior + score.steps + score.decoder);
  EXPECT_GT(score.total, entropy);
  EXPECT_LT(score.total, entropy + 0.2);
}

TEST_P(TheBound, OfALearnedVarianceAtItsEndsIsThatOfTheFixedOnes) {
  const Diffusion learned = {short_schedule(), Prediction::eps, Variance::learned};
  EXPECT_NEAR(bound_of(learned, 2, -1).steps, bound_of({short_schedule()}).steps, 1e-4);
  EXPECT_NEAR(bound_of(learned, 2, 1).steps,
              bound_of({short_schedule(), Prediction::eps, Variance::large}).steps, 1e-4);
}

// The noise that remains unknown given x_t has the variance ᾱσ² / (ᾱσ² + 1 − ᾱ).
double least_noise_error(const Schedule& schedule, int t) {
  const double signal = schedule.signal_to_noise(t) * 0.04;
  return signal / (signal + 1);
}

TEST_P(TheBound, TheHeldOutLossIsTheNoiseErrorWhateverIsPredicted) {
  double least = 0;
  for (int t = 0; t < 100; ++t) least += least_noise_error(short_schedule(), t) / 100;
  for (const Prediction prediction :
       {Prediction::eps, Prediction::x0, Prediction::v, Prediction::mean}) {
    const Diffusion diffusion = {short_schedule(), prediction};
    Scorer scorer(exact_denoiser(diffusion, kPixels), diffusion, gaussian_images(50), {});
    EXPECT_NEAR(scorer.loss(500, *single_process()).total / least, 1, 0.03);
  }
}

TEST_P(TheBound, TrainingLossesHaveTheirExpectedValues) {
  const Schedule schedule({.betas = {0.02, 0.1, 0.3, 0.6}});
  std::vector<float> values = random_values(1 << 17, 4);
  for (float& value : values) value = 0.1F + 0.2F * value;
  const TrainingImages images = {Tensor::from(values, {1 << 14, 2, 4, 1})};
  for (const Prediction prediction :
       {Prediction::eps, Prediction::x0, Prediction::v, Prediction::mean}) {
    const Diffusion diffusion = {schedule, prediction};
    for (const Loss loss : {Loss::simple, Loss::vlb, Loss::min_snr}) {
      double expected = 0;
      for (int t = 0; t < 4; ++t) {
        expected += loss_weight(diffusion, loss, t) * least_noise_error(schedule, t) /
                    std::pow(diffusion.form(t).noise_per_m, 2) / 4;
      }
      const Tensor value = Objective(diffusion, loss)(exact_denoiser(diffusion, kPixels), images,
                                                      {.batch = 1 << 14}, Randomness(1));
      EXPECT_NEAR(value.item() / expected, 1, 0.05);
    }
  }
}

TEST_P(TheBound, TheHybridLossTrainsTheMeanAsTheSimpleOneDoes) {
  const TrainingImages images = {Tensor::from(random_values(8, 1), {8, 1, 1, 1})};
  const auto gradient = [&](Variance variance, Loss loss) {
    const int channels = variance == Variance::learned ? 2 : 1;
    const Tensor output =
        Tensor::from(std::vector(8 * channels, 0.3F), {8, 1, 1, channels}).requires_grad();
    Objective({short_schedule(), Prediction::eps, variance}, loss)(
        [&](const DenoiserInput&) { return 1 * output; }, images, {.batch = 8}, Randomness(2))
        .backward();
    return output.grad().to_vector();
  };
  const auto simple = gradient(Variance::small, Loss::simple),
             hybrid = gradient(Variance::learned, Loss::hybrid);
  for (int n = 0; n < 8; ++n) EXPECT_FLOAT_EQ(hybrid[2 * n], simple[n]);
  EXPECT_REFUSED(gradient(Variance::small, Loss::hybrid), "needs the learned");
  EXPECT_REFUSED(gradient(Variance::learned, Loss::simple), "untrained");
}

// The hybrid loss of one value, from eq. 15 and 16 of Nichol and Dhariwal and nothing of ours.
struct Float64Hybrid {
  std::vector<double> betas;
  int t;
  double x0, x_t;

  double kept(int step) const { return step < 0 ? 1 : kept(step - 1) * (1 - betas[step]); }
  double posterior_variance(int step) const {
    return betas[step] * (1 - kept(step - 1)) / (1 - kept(step));
  }
  double mean_given(double noise) const {
    return (x_t - betas[t] / std::sqrt(1 - kept(t)) * noise) / std::sqrt(1 - betas[t]);
  }

  // The bound sees only `frozen_guess`, through which no gradient passes.
  double operator()(double guess, double frozen_guess, double w) const {
    const double noise = (x_t - std::sqrt(kept(t)) * x0) / std::sqrt(1 - kept(t));
    const double least = posterior_variance(std::max(t, 1)), share = (w + 1) / 2;
    const double variance = std::pow(betas[t], share) * std::pow(least, 1 - share);
    const double mean = mean_given(frozen_guess);
    const auto below = [&](double x) {
      return std::erfc((mean - x) / std::sqrt(2 * variance)) / 2;
    };
    const double spread = least + std::pow(mean - mean_given(noise), 2);
    const double nats = t == 0 ? -std::log(below(x0 + 1.0 / 255) - below(x0 - 1.0 / 255))
                               : (std::log(variance / least) + spread / variance - 1) / 2;
    return std::pow(guess - noise, 2) + 0.001 * betas.size() * nats / std::numbers::ln2;
  }
};

TEST_P(TheBound, TheHybridLossAndItsGradientMatchFloat64) {
  constexpr int kImages = 24, kValues = 6, kChannels = 2, kAll = kImages * kValues;
  const std::vector<double> betas = {0.02, 0.1, 0.3, 0.6};
  std::vector<float> x0 = random_values(kAll, 1), outputs = random_values(2 * kAll, 2), x_t, t;
  for (float& value : x0) value = 0.9F * std::tanh(value);
  for (float& value : outputs) value *= 0.5F;
  const Shape shape = {kImages, 1, kValues / kChannels, kChannels};
  const Tensor output =
      Tensor::from(outputs, {kImages, 1, shape[2], 2 * kChannels}).requires_grad();
  const Denoiser fixed = [&](const DenoiserInput& in) {
    x_t = in.x.to_vector();
    t = in.t.to_vector();
    return 1 * output;
  };
  const Objective hybrid({Schedule({.betas = betas}), Prediction::eps, Variance::learned},
                         Loss::hybrid);
  const Tensor loss =
      hybrid(fixed, {Tensor::from(x0, shape)}, {.batch = kImages, .shuffle = false}, Randomness(3));
  loss.backward();
  ASSERT_EQ(std::set(t.begin(), t.end()).size(), betas.size());

  constexpr double kStep = 1e-5;
  const std::vector<float> gradient = output.grad().to_vector();
  std::vector<double> by_guess, by_w, guess_slopes, w_slopes;
  double expected = 0;
  for (int i = 0; i < kAll; ++i) {
    const int at = i / kChannels * 2 * kChannels + i % kChannels;
    const double m = outputs[at], w = outputs[at + kChannels];
    const Float64Hybrid of = {betas, static_cast<int>(t[i / kValues]), x0[i], x_t[i]};
    expected += of(m, m, w) / kAll;
    guess_slopes.push_back((of(m + kStep, m, w) - of(m - kStep, m, w)) / (2 * kStep * kAll));
    w_slopes.push_back((of(m, m, w + kStep) - of(m, m, w - kStep)) / (2 * kStep * kAll));
    by_guess.push_back(gradient[at]);
    by_w.push_back(gradient[at + kChannels]);
  }
  EXPECT_NEAR(loss.item() / expected, 1, 2e-6);
  // Apart, because the variance's gradient is a thousandth of the other.
  EXPECT_LT(relative_error(by_guess, guess_slopes), 1e-5);
  EXPECT_LT(relative_error(by_w, w_slopes), 1e-5);
}

DDPM_ON_EACH_DEVICE(TheBound);

}  // namespace
}  // namespace ddpm::test
