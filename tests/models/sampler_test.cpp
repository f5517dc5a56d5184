// Samplers, driven by denoisers whose right answer is known.
#include "models/diffusion/sampler.h"

#include <algorithm>
#include <numeric>

#include "models/diffusion/interpolation.h"
#include "models/diffusion/reverse_table.h"
#include "models/diffusion/scheduler_json.h"
#include "tests/models/exact_denoiser.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using enum SamplerKind;
using Samplers = WithDevice;

constexpr TwoGaussians kOneGaussian = {0.3, 0.3, 0.4}, kTwoPeaks = {-0.5, 0.5, 0.1, 0.7};
constexpr ImageShape kSmallImage = {4, 4, 3};

// A short chain, so that every timestep can be visited quickly.
Schedule quick_schedule() {
  return Schedule({.timesteps = 200, .beta_start = 5e-4, .beta_end = 0.1});
}

std::vector<float> draw_exactly(const Diffusion& diffusion, TwoGaussians data,
                                const SamplerOptions& options, ImageShape shape = kSmallImage,
                                float w = 0) {
  return Sampler(exact_denoiser(diffusion, data, w), diffusion, shape, 2, options).draw();
}

struct Moments {
  double mean, sigma;
};

Moments moments_of(const std::vector<float>& values) {
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  const double square =
      std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size();
  return {mean, std::sqrt(square - mean * mean)};
}

// x = 1 and ε = 0, one step on from the `index`-th timestep.
float after_one_step(const SamplerOptions& options, int index, int expected_t) {
  const kernels::ReverseRow row = reverse_path({}, options).rows.at(index);
  EXPECT_EQ(row.t, expected_t);
  return row.from_x +
         row.from_x0 * (options.clip == Clip::none ? row.x0_per_x : std::min(row.x0_per_x, 1.0F));
}

TEST(ReverseSteps, LandOnTheNextTimestepOfTheList) {
  EXPECT_NEAR(after_one_step({ddim, 10, Spacing::linspace}, 0, 999), 2.884207, 1e-5);
}

TEST(ReverseSteps, HaveThreeWaysToClip) {
  EXPECT_NEAR(after_one_step({.kind = ddim, .clip = Clip::none}, 24, 500), 1.104285, 1e-6);
  EXPECT_NEAR(after_one_step({.kind = ddim, .clip = Clip::x0}, 24, 500), 0.308008, 1e-6);
  EXPECT_NEAR(after_one_step({.kind = ddim, .clip = Clip::rederive}, 24, 500), 1.022382, 1e-6);
}

TEST(ReverseSteps, AddThePublishedNoiseAndNoneAtTheEnd) {
  const auto config = read_scheduler_config({{"variance_type", "fixed_large_log"}}, "test", {});
  EXPECT_NEAR(reverse_path(config.diffusion, config.sampling).rows[499].sigma, 0.100299, 1e-6);
  EXPECT_NEAR(std::pow(reverse_path({}, {.kind = ddim, .eta = 1}).rows[28].sigma, 2), 0.14771,
              1e-5);
  for (const Spacing spacing :
       {Spacing::leading, Spacing::linspace, Spacing::trailing, Spacing::quadratic}) {
    EXPECT_EQ(reverse_path(config.diffusion, {ddpm, 7, spacing, 1}).rows.back().sigma, 0);
    EXPECT_EQ(reverse_path({}, {.kind = ddim, .spacing = spacing, .eta = 1, .end_at_image = false})
                  .rows.back()
                  .sigma,
              0);
  }
}

TEST(ReverseSteps, ImpossibleCombinationsAreRefused) {
  EXPECT_REFUSED(reverse_path({}, {.kind = ddim, .eta = 1.5}), "[0, 1]");
  EXPECT_REFUSED(reverse_path({}, {.kind = ddpm, .eta = 0.5}), "belongs to the ddim");
  EXPECT_REFUSED(reverse_path({}, {.kind = ddim, .variance = Variance::large}),
                 "belongs to the ddpm");
  EXPECT_REFUSED(reverse_path({}, {.threshold_ratio = 0.9}), "clip none");
  EXPECT_REFUSED(reverse_path({}, {.strength = 0.5}), "needs an image");
  EXPECT_REFUSED(reverse_path({}, {.invert = true}), "backwards");
  EXPECT_REFUSED(draw_exactly({}, kOneGaussian, {.variance = Variance::learned}), "variance");
}

TEST_P(Samplers, EveryPredictionOfOneDenoiserGivesTheSameImages) {
  for (const SamplerOptions& options : {SamplerOptions{.clip = Clip::x0},
                                        {.kind = ddim, .eta = 0.5, .clip = Clip::x0},
                                        {dpm_solver}}) {
    const auto from_eps = draw_exactly({quick_schedule()}, kOneGaussian, options);
    for (const Prediction prediction : {Prediction::x0, Prediction::v, Prediction::mean}) {
      EXPECT_LT(relative_error(draw_exactly({quick_schedule(), prediction}, kOneGaussian, options),
                               from_eps),
                1e-4);
    }
  }
}

TEST_P(Samplers, DdimWithEtaOneIsAncestralSampling) {
  const TwoGaussians often_clipped = {0.3, 0.3, 1.5};
  for (const Clip clip : {Clip::none, Clip::rederive}) {
    for (const int steps : {200, 13}) {
      EXPECT_LT(relative_error(draw_exactly({quick_schedule()}, often_clipped,
                                            {.kind = ddim, .steps = steps, .eta = 1, .clip = clip}),
                               draw_exactly({quick_schedule()}, often_clipped,
                                            {.steps = steps, .clip = clip})),
                1e-5);
    }
  }
}

TEST_P(Samplers, TheEndsOfALearnedVarianceAreTheFixedOnes) {
  const Diffusion learned = {quick_schedule(), Prediction::eps, Variance::learned};
  for (const auto& [w, fixed] : {std::pair{-1.0F, Variance::small}, {1.0F, Variance::large}}) {
    EXPECT_LT(relative_error(
                  draw_exactly(learned, kOneGaussian, {.steps = 20}, kSmallImage, w),
                  draw_exactly({quick_schedule()}, kOneGaussian, {.steps = 20, .variance = fixed})),
              1e-5);
  }
}

std::vector<SamplerOptions> every_sampler() {
  return {{.variance = Variance::small},
          {.variance = Variance::large},
          {.kind = ddim, .steps = 500, .spacing = Spacing::trailing},
          {.kind = ddim, .steps = 500, .spacing = Spacing::quadratic, .eta = 0.5},
          {dpm_solver, 100, Spacing::linspace}};
}

// Of 4,096 values, a mean is within σ/16 and a σ within 4.5%, at four standard errors.
TEST_P(Samplers, EverySamplerRecoversAGaussian) {
  for (const SamplerOptions& options : every_sampler()) {
    const Moments drawn = moments_of(draw_exactly({}, kOneGaussian, options, {32, 64, 1}));
    EXPECT_NEAR(drawn.mean, 0.3, 0.4 / 16);
    EXPECT_NEAR(drawn.sigma / 0.4, 1, 0.045);
  }
}

TEST_P(Samplers, EverySamplerRecoversAMixture) {
  for (const SamplerOptions& options : every_sampler()) {
    std::vector<float> drawn = draw_exactly({}, kTwoPeaks, options, {32, 64, 1});
    std::ranges::sort(drawn);
    double furthest = 0;  // Kolmogorov and Smirnov's distance
    for (size_t i = 0; i < drawn.size(); ++i) {
      const auto below = [&](double mean) {
        return std::erfc((mean - drawn[i]) / 0.1 / std::sqrt(2)) / 2;
      };
      const double gap = std::abs(0.3 * below(-0.5) + 0.7 * below(0.5) - (i + 0.5) / drawn.size());
      if (!(gap <= furthest)) furthest = gap;
    }
    EXPECT_LT(furthest, 1.95 / 64);  // exceeded by chance once in a thousand
  }
}

// For a Gaussian the flow from noise to data is a known straight line.
TEST_P(Samplers, DpmSolverIsCloserToTheExactFlowThanDdim) {
  const Denoiser denoiser = exact_denoiser({}, kOneGaussian);
  const std::vector<float> start = random_values(kSmallImage.values(), 1);
  const auto [signal, noise] = Schedule().forward(800);  // where quadratic spacing starts
  std::vector<double> exact(start.begin(), start.end());
  for (double& x : exact) x = 0.3 + 0.4 * (x - signal * 0.3) / std::hypot(signal * 0.4, noise);
  const auto error = [&](SamplerKind kind, int steps) {
    return relative_error(
        Sampler(denoiser, {}, kSmallImage, 1, {kind, steps, Spacing::quadratic}).draw_from(start),
        exact);
  };
  for (const int steps : {10, 20, 100})
    EXPECT_LT(error(dpm_solver, steps), error(ddim, steps) / 2) << steps;
  EXPECT_LT(error(dpm_solver, 40), error(dpm_solver, 20) / 4);  // second order
}

TEST_P(Samplers, EverySamplerReturnsAConstantColour) {
  const std::vector<Diffusion> diffusions = {{},
                                             {Schedule({.kind = BetaSchedule::cosine})},
                                             {Schedule({.zero_snr = true}), Prediction::v}};
  for (const Diffusion& diffusion : diffusions) {
    for (const SamplerKind kind : {ddpm, ddim, dpm_solver}) {
      for (const Spacing spacing :
           {Spacing::leading, Spacing::linspace, Spacing::trailing, Spacing::quadratic}) {
        for (const Clip clip : {Clip::none, Clip::x0, Clip::rederive}) {
          for (const int steps : {4, 10}) {
            for (const float value :
                 draw_exactly(diffusion, {0.6, 0.6, 0},
                              {.kind = kind, .steps = steps, .spacing = spacing, .clip = clip})) {
              ASSERT_NEAR(value, 0.6, 1.0 / 255);
            }
          }
        }
      }
    }
  }
}

TEST_P(Samplers, AnImageDependsOnTheSeedAndItsNumberAlone) {
  const Denoiser denoiser = exact_denoiser({}, kOneGaussian);
  const auto eight = Sampler(denoiser, {}, kSmallImage, 8, {.steps = 10, .seed = 3}).draw();
  const auto fifth = std::span(eight).subspan(5 * kSmallImage.values(), kSmallImage.values());
  Sampler single(denoiser, {}, kSmallImage, 1, {.steps = 10, .seed = 3});
  EXPECT_GT(relative_error(single.draw(4), fifth), 0.1);
  EXPECT_LT(relative_error(single.draw(5), fifth), 1e-6);
  EXPECT_GT(relative_error(Sampler(denoiser, {}, kSmallImage, 1, {.steps = 10}).draw(5), fifth),
            0.1);
}

TEST_P(Samplers, GuidanceGoesFromTheUnlabelledPredictionPastTheLabelled) {
  const Denoiser denoiser = exact_denoiser({}, kTwoPeaks);
  const auto draw = [&](int label, double guidance) {
    Sampler sampler(denoiser, {}, {16, 16, 1}, 2,
                    {.kind = ddim, .guidance = guidance, .no_label = 2}, true);
    sampler.set_labels({label, label});
    return sampler.draw();
  };
  EXPECT_LT(relative_error(draw(0, 0), draw(2, 1)), 1e-4);
  EXPECT_NEAR(moments_of(draw(0, 1)).mean, -0.5, 0.02);
  EXPECT_NEAR(moments_of(draw(1, 1)).mean, 0.5, 0.02);
  EXPECT_LT(moments_of(draw(0, 3)).mean, -0.6);
}

TEST_P(Samplers, DynamicThresholdingScalesInsteadOfSaturating) {
  const auto saturated = [](double ratio) {
    const auto drawn = draw_exactly(
        {}, {0, 0, 3},
        {.kind = ddim, .clip = Clip::rederive, .threshold_ratio = ratio, .threshold_most = 9},
        {16, 16, 1});
    EXPECT_LE(std::ranges::max(drawn), 1 + 1e-6);
    return std::ranges::count_if(drawn, [](float value) { return std::abs(value) > 0.999; });
  };
  EXPECT_GT(saturated(0), 200);
  EXPECT_LT(saturated(0.99), 20);
}

TEST_P(Samplers, EditingStaysNearerTheImageAtLessStrength) {
  const std::vector<float> image(kSmallImage.values(), 0.9F);
  const auto distance = [&](double strength) {
    Sampler sampler(exact_denoiser({}, kOneGaussian), {}, kSmallImage, 1,
                    {.kind = ddim, .image = image, .strength = strength});
    EXPECT_EQ(sampler.steps(), std::lround(50 * strength));
    return relative_error(sampler.draw(), image);
  };
  EXPECT_LT(distance(0.04), 0.1);
  EXPECT_LT(distance(0.04), distance(0.3));
  EXPECT_LT(distance(0.3), distance(1));
}

TEST_P(Samplers, InpaintingKeepsExactlyWhatTheMaskKeeps) {
  SamplerOptions options = {.steps = 20, .image = random_values(kSmallImage.values(), 2)};
  options.mask.resize(kSmallImage.values());
  std::fill_n(options.mask.begin(), 20, 1.0F);
  const std::vector<float> drawn = draw_exactly({}, {0.6, 0.6, 0}, options);
  for (int i = 0; i < kSmallImage.values(); ++i)
    EXPECT_NEAR(drawn[i], i < 20 ? 0.6F : options.image[i], 1e-5);
}

TEST_P(Samplers, InversionFindsTheNoiseThatDrawsAnImage) {
  const Denoiser denoiser = exact_denoiser({}, kOneGaussian);
  Sampler forwards(denoiser, {}, kSmallImage, 1, {.kind = ddim, .steps = 500});
  Sampler backwards(denoiser, {}, kSmallImage, 1, {.kind = ddim, .steps = 500, .invert = true});
  EXPECT_LT(relative_error(backwards.draw_from(forwards.draw()), forwards.starting_point(0)), 0.02);
}

DDPM_ON_EACH_DEVICE(Samplers);

TEST(Slerp, FollowsTheCircleAndSurvivesEqualEnds) {
  const std::vector<float> a = {2, 0}, b = {0, 2};
  EXPECT_LT(relative_error(slerp(a, b, 1.0 / 3), std::vector{std::sqrt(3.0), 1.0}), 1e-6);
  EXPECT_LT(relative_error(slerp(a, a, 0.4), a), 1e-6);
}

}  // namespace
}  // namespace ddpm::test
