// How t is drawn and weighted, against PyTorch: tests/peer/make_recipe_goldens.py.
#include "engine/io/safetensors.h"
#include "models/diffusion/objective.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using TimestepDraws = WithDevice;

std::vector<float> peer_weighting(const std::string& name) {
  return SafetensorsFile(golden_path("recipe/expected.safetensors")).floats(name);
}

Schedule fifty_cosine_steps() { return Schedule({.timesteps = 50, .kind = BetaSchedule::cosine}); }

// What the network is given for a batch of single values, all 0.5.
DenoiserInput one_batch(const Diffusion& diffusion, const ObjectiveOptions& options, int batch) {
  DenoiserInput seen;
  const Denoiser watcher = [&](const DenoiserInput& in) { return (seen = in).x; };
  Objective(diffusion, Loss::simple, options)(watcher, {Tensor::from({0.5}, {1, 1, 1, 1})},
                                              {.batch = batch}, Randomness(1));
  return seen;
}

TEST(MinSnr, WeighsAsDiffusersDoesAtAnyGamma) {
  for (const auto& [prediction, name] :
       {std::pair{Prediction::eps, "min_snr.eps"}, {Prediction::v, "min_snr.v"}}) {
    const std::vector<float> expected = peer_weighting(name);
    for (int t = 0; t < 50; ++t) {
      const double weight =
          loss_weight({fifty_cosine_steps(), prediction}, Loss::min_snr, t, {.snr_gamma = 2.5});
      EXPECT_NEAR(weight / expected[t], 1, 1e-4) << name << " at " << t;
    }
  }
}

TEST_P(TimestepDraws, AreLogNormalInSigma) {
  const int batch = device->is_cuda() ? 1000 : 40'000;
  const Tensor t = one_batch({fifty_cosine_steps()}, {.log_sigma = LogNormal{-0.4, 0.9}}, batch).t;
  ASSERT_EQ(t.type(), DType::i32);
  std::vector<int32_t> drawn(batch);
  t.download(drawn.data());
  double so_far = 0;
  for (int last = 0; const float share : peer_weighting("share_of_t")) {
    so_far += share;
    const double count =
        std::count_if(drawn.begin(), drawn.end(), [&](int x) { return x <= last; });
    EXPECT_NEAR(count / batch, so_far, 1.95 / std::sqrt(batch)) << last;  // Kolmogorov's 0.1%
    ++last;
  }
}

TEST_P(TimestepDraws, OfAFlowAreFractionalAndLieOnTheStraightLine) {
  constexpr int kBatch = 1000;
  const DenoiserInput in = one_batch({Schedule({.flow_shift = 3}), Prediction::flow}, {}, kBatch);
  ASSERT_EQ(in.t.type(), DType::f32);
  const std::vector<float> t = in.t.to_vector(), x = in.x.to_vector();
  double mean = 0, square = 0;
  for (int i = 0; i < kBatch; ++i) {
    const double sigma = t[i] / 1000, u = sigma / (3 - 2 * sigma);
    EXPECT_NEAR(1000 * u, std::round(1000 * u), 1e-3);
    const double noise = (x[i] - (1 - sigma) * 0.5) / sigma;
    mean += noise / kBatch;
    square += noise * noise / kBatch;
  }
  EXPECT_NEAR(mean, 0, 0.1);
  EXPECT_NEAR(square, 1, 0.15);
}

DDPM_ON_EACH_DEVICE(TimestepDraws);

}  // namespace
}  // namespace ddpm::test
