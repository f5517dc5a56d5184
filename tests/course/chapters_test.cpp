// The tests of the first six exercises. It is built once with the exercises, and once with the
// solutions.
#include "1_gradient.h"
#include "2_jump.h"
#include "3_weight.h"
#include "4_ddim.h"
#include "5_res_block.h"
#include "6_sampling_loop.h"
#include "models/diffusion/sampler.h"
#include "models/unet/blocks.h"
#include "tests/support/tensors.h"

namespace ddpm::course {
namespace {

TEST(Chapter1, TheGradientIsWhatFiniteDifferencesGive) {
  const std::vector<float> start = test::random_values(6, 1);
  const Tensor weights = Tensor::from(test::random_values(9, 2), {3, 3});
  const Tensor x = Tensor::from(start, {3, 2}).requires_grad();
  sum(gram(x) * weights).backward();
  for (int i = 0; i < 6; ++i) {
    const auto loss_at = [&](float change) {
      std::vector<float> moved = start;
      moved[i] += change;
      return sum(gram(Tensor::from(moved, {3, 2})) * weights).to_vector()[0];
    };
    EXPECT_NEAR(x.grad().to_vector()[i], loss_at(0.5) - loss_at(-0.5), 1e-4) << "value " << i;
  }
}

TEST(Chapter2, OneJumpIsTheStepsThatItSkips) {
  const Schedule schedule;
  for (const auto& [s, t] : {std::pair{-1, 10}, {100, 101}, {300, 700}}) {
    double signal = 1, variance = 0;
    for (int step = s + 1; step <= t; ++step) {
      signal *= std::sqrt(1 - schedule.beta(step));
      variance = (1 - schedule.beta(step)) * variance + schedule.beta(step);
    }
    EXPECT_NEAR(jump(schedule, s, t).signal, signal, 1e-9) << "from " << s << " to " << t;
    EXPECT_NEAR(jump(schedule, s, t).noise, std::sqrt(variance), 1e-9)
        << "from " << s << " to " << t;
  }
}

TEST(Chapter3, TheWeightedErrorIsTheKlDivergence) {
  const Schedule schedule;
  for (const int t : {1, 200, 900}) {
    const auto [signal, noise] = schedule.forward(t);
    // Two images that could have given the same x_t, and the v that each would mean.
    const double x_t = 0.3, x0 = 0.8, guess = -0.1;
    const auto v_of = [x_t, a = signal, b = noise](double image) {
      return a * (x_t - a * image) / b - b * image;
    };
    const Posterior posterior = schedule.posterior(t);
    const double kl = std::pow(posterior.per_x0 * (x0 - guess), 2) / (2 * posterior.variance);
    EXPECT_NEAR(weight_of_v(schedule, t) * std::pow(v_of(x0) - v_of(guess), 2) / kl, 1, 1e-9)
        << "t = " << t;
  }
}

TEST(Chapter4, FourStepsGiveWhatTheSamplerGives) {
  const Diffusion diffusion;
  const Tensor slopes = Tensor::from({0.9, 1}, {2, 1});  // of label 0, and of no label
  const Denoiser network = [&](const DenoiserInput& in) {
    return embedding(slopes, in.labels).reshape(in.x.shape()) * in.x;
  };
  const SamplerOptions options = {
      .kind = SamplerKind::ddim, .steps = 4, .guidance = 3, .no_label = 1};
  Sampler sampler(network, diffusion, {1, 1, 1}, 1, options, true);
  sampler.set_labels({0});
  double x = sampler.starting_point(0)[0];
  for (const auto& [t, s] : {std::pair{750, 500}, {500, 250}, {250, 0}, {0, -1}})
    x = ddim_step(diffusion.schedule, t, s, x, {0.9 * x, x, 3});
  EXPECT_NEAR(x / sampler.draw()[0], 1, 1e-4);
}

TEST(Chapter5, TheBlockComputesWhatTheUNetsBlockDoes) {
  constexpr int kChannels = 8, kGroups = 2;
  Parameters theirs, ours;
  UNetConfig config;
  config.groups = kGroups;
  UNetBuilder builder(theirs, config, Initialisation::pytorch);
  const ResBlock block(builder, "block", kChannels, kChannels);
  const Layers layers = {GroupNorm(ours, "block.norm1", kChannels, kGroups),
                         Conv2d(ours, "block.conv1", kChannels, kChannels),
                         GroupNorm(ours, "block.norm2", kChannels, kGroups),
                         Conv2d(ours, "block.conv2", kChannels, kChannels)};
  theirs.initialize(1);  // equal names get equal values
  ours.initialize(1);

  const Tensor x = Tensor::randn({2, 4, 4, kChannels}, 2), time = Tensor::randn({2, kChannels}, 3);
  Conditioning conditioning = {time, Randomness()};
  const Tensor error = res_block(layers, x, time) - block(x, conditioning);
  EXPECT_LT(mean(error * error).item(), 1e-9);
}

TEST(Chapter6, APerfectNetworkGivesSamplesLikeItsData) {
  // For Gaussian data, the best prediction of the noise has a formula.
  constexpr double kMean = 0.5, kDeviation = 0.25;
  const Schedule schedule;
  const NoisePredictor perfect = [&](const Tensor& x_t, int t) {
    const Mixture mix = schedule.forward(t);
    const double variance = std::pow(mix.signal * kDeviation, 2) + mix.noise * mix.noise;
    return (mix.noise / variance) * (x_t + -mix.signal * kMean);
  };
  const Tensor samples = sampling_loop(perfect, schedule, {4096});
  const float samples_mean = mean(samples).item();
  const Tensor centred = samples + -samples_mean;
  const float samples_deviation = std::sqrt(mean(centred * centred).item());
  EXPECT_NEAR(samples_mean, kMean, 0.02);
  EXPECT_NEAR(samples_deviation, kDeviation, 0.02);
}

}  // namespace
}  // namespace ddpm::course
