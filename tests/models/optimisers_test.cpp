// Muon, weight decay and the rate's decays, against PyTorch: tests/peer/make_recipe_goldens.py.
#include <algorithm>
#include <map>

#include "engine/adam.h"
#include "engine/io/safetensors.h"
#include "engine/program.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using Recipes = WithDevice;

constexpr int kRecipeSteps = 6;

AdamOptions peer_recipe(bool with_muon) {
  return {.learning_rate = 0.01,
          .max_norm = 28,
          .weight_decay = 2,
          .decay = with_muon ? RateDecay::linear : RateDecay::cosine,
          .decay_start = 2,
          .decay_end = kRecipeSteps,
          .muon = MuonOptions{.learning_rate = with_muon ? 0.03 : 0, .except = {"first"}}};
}

// The worst parameter's error against the peer's `run`. A step whose gradient is NaN comes before
// step `spoilt`.
double error_from_peer(const AdamOptions& options, const std::string& run, int spoilt = -1) {
  const SafetensorsFile peer(golden_path("recipe/expected.safetensors"));
  Parameters parameters;
  std::map<std::string, Tensor> weights, gradients;
  for (const auto& [name, shape] : peer.shapes()) {
    if (!name.starts_with("start.")) continue;
    weights[name.substr(6)] = parameters.add(name.substr(6), shape, {});
    gradients[name.substr(6)] = Tensor::zeros(shape);
  }
  std::vector<float> start(parameters.flat_size());
  for (const auto& entry : parameters.entries()) {
    const std::vector<float> values = peer.floats("start." + entry.name);
    std::copy(values.begin(), values.end(), start.begin() + entry.first);
  }
  parameters.assign(start);
  const Adam adam(parameters, options);
  Program step([&] {
    for (const auto& [name, weight] : weights) (1 * weight).backward(gradients[name]);
    adam.step();
  });
  for (int n = 0; n < kRecipeSteps; ++n) {
    if (n == spoilt) {
      gradients["odd"].upload(std::vector<float>(gradients["odd"].count(), NAN).data());
      step.run();
    }
    for (const auto& [name, gradient] : gradients)
      gradient.upload(&peer.floats("gradients." + name)[n * gradient.count()]);
    step.run();
  }
  double worst = 0;
  for (const auto& [name, weight] : weights)
    worst = std::max(worst, relative_error(weight.to_vector(), peer.floats(run + '.' += name)));
  return worst;
}

TEST_P(Recipes, WeightDecayUnderACosineIsAdamW) {
  EXPECT_LT(error_from_peer(peer_recipe(false), "adamw"), 1e-5);
}

TEST_P(Recipes, MuonUnderALinearDecayIsPyTorchs) {
  EXPECT_LT(error_from_peer(peer_recipe(true), "muon"), 1e-5);
  EXPECT_LT(error_from_peer(peer_recipe(true), "muon_in_bf16"), 3e-2);
}

TEST_P(Recipes, MuonWorksInSixteenBits) {
  device->precision = Precision::fp16;
  EXPECT_LT(error_from_peer(peer_recipe(true), "muon"), 4e-3);
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  EXPECT_LT(error_from_peer(peer_recipe(true), "muon"), 3e-2);
}

TEST_P(Recipes, AStepThatIsNotFiniteLeavesMuonAsItWas) {
  EXPECT_LT(error_from_peer(peer_recipe(true), "muon", 3), 1e-5);
}

TEST_P(Recipes, MuonLeavesAMatrixWithNoGradientAlone) {
  Parameters parameters;
  const Tensor weight = parameters.add("w", {4, 4}, {Init::constant, 1});
  parameters.initialize(0);
  const Adam adam(parameters, {.muon = MuonOptions{.learning_rate = 1}});
  (0 * sum(weight)).backward();
  adam.step();
  EXPECT_EQ(weight.to_vector(), std::vector<float>(16, 1));
}

// Alone, a matrix is its own stack. Together there are more shapes than a GPU has stacks for.
TEST_P(Recipes, MuonMovesAPaddedMatrixAsItWouldAlone) {
  const auto updated = [](const std::vector<Shape>& shapes) {
    Parameters parameters;
    std::vector<Tensor> weights;
    weights.reserve(shapes.size());
    for (const Shape& shape : shapes) weights.push_back(parameters.add(describe(shape), shape, {}));
    parameters.initialize(0);
    const Adam adam(parameters, {.muon = MuonOptions{.learning_rate = 1}});
    for (const Tensor& weight : weights) (1 * weight).backward(Tensor::randn(weight.shape(), 1));
    adam.step();
    std::vector<std::vector<float>> values(weights.size());
    std::ranges::transform(weights, values.begin(), &Tensor::to_vector);
    return values;
  };
  for (const int64_t odd : {0, 1}) {
    const std::vector<Shape> shapes = {{4, 8},         {8, 4 + odd},   {12, 12},
                                       {12, 16 + odd}, {20, 8},        {40, 12},
                                       {36, 16},       {8, 3, 3, 128}, {7, 3, 3, 132}};
    const auto together = updated(shapes);
    for (size_t i = 0; i < shapes.size(); ++i) {
      EXPECT_LT(relative_error(together[i], updated({shapes[i]})[0]), 1e-5) << describe(shapes[i]);
    }
  }
}

DDPM_ON_EACH_DEVICE(Recipes);

}  // namespace
}  // namespace ddpm::test
