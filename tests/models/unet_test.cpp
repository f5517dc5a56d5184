// The U-Net against diffusers' UNet2DModel in float64. tests/peer/make_goldens.py wrote the
// numbers.
#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>

#include "engine/adam.h"
#include "engine/autograd.h"
#include "engine/io/state_dict.h"
#include "engine/program.h"
#include "kernels/core/check.h"
#include "models/model.h"
#include "models/model_spec.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

// A model, and the inputs and results stored beside it.
struct UNetGolden {
  explicit UNetGolden(const std::string& name)
      : folder(golden_path(name)),
        model(Model::load(folder)),
        file(folder / "expected.safetensors") {}

  Tensor images(const std::string& name) const {
    return Tensor::from(file.floats(name), file.shapes().at(name));
  }
  std::vector<int32_t> integers(const std::string& name) const {
    const std::vector<float> values = file.floats(name);
    return {values.begin(), values.end()};
  }
  // With the first row of timesteps.
  DenoiserInput input() const {
    const Tensor x = images("x");
    std::vector<int32_t> t = integers("t");
    t.resize(x.dim(0));
    const bool labelled = file.shapes().contains("labels");
    return {x, Tensor::from_ints(t), labelled ? Tensor::from_ints(integers("labels")) : Tensor{}};
  }

  // Compares every parameter's part of a flat array with the stored tensor of that name.
  void expect_each(const std::string& prefix, const std::vector<float>& flat,
                   double tolerance) const {
    for (const NamedFloats& tensor : to_named(model.parameters().entries(), flat, prefix)) {
      // Softmax ignores what is added to all keys, so this gradient is zero but for rounding.
      if (tensor.name.ends_with("to_k.bias")) continue;
      EXPECT_LT(relative_error(tensor.values, file.floats(tensor.name)), tolerance) << tensor.name;
    }
  }
  double error_of_all(const std::string& prefix, const std::vector<float>& flat) const {
    std::vector<float> expected(flat.size());
    for (const auto& entry : model.parameters().entries()) {
      place_in_flat(entry, file.floats(prefix + entry.name), expected);
    }
    return relative_error(flat, expected);
  }

  Path folder;
  Model model;
  SafetensorsFile file;
};

Tensor mean_squared_distance(const Tensor& output, const Tensor& target) {
  const Tensor difference = cast(output, DType::f32) - target;
  return mean(difference * difference);
}

class UNetAgainstPyTorch : public WithDevice {
 protected:
  static constexpr int kConfigs = 12;

  static void expect_outputs(double tolerance) {
    const NoGrad no_grad;
    for (int i = 0; i < kConfigs; ++i) {
      const UNetGolden golden(fmt::format("configs/{:02}", i));
      const Tensor output = golden.model.denoiser()(golden.input());
      EXPECT_EQ(output.shape(), golden.file.shapes().at("output")) << golden.folder;
      EXPECT_LT(relative_error(output.to_vector(), golden.file.floats("output")), tolerance)
          << golden.folder;
    }
  }

  static void expect_gradients(double of_all, double of_each) {
    const UNetGolden golden("training");
    const Tensor output = golden.model.denoiser()(golden.input());
    EXPECT_LT(relative_error(output.to_vector(), golden.file.floats("output")), of_all);
    mean_squared_distance(output, golden.images("target")).backward();
    const std::vector<float> gradients = golden.model.parameters().gradients().to_vector();
    EXPECT_LT(golden.error_of_all("gradient.", gradients), of_all);
    golden.expect_each("gradient.", gradients, of_each);
  }

  // The recipe is that of make_goldens.py.
  static void expect_training(double of_losses, double of_changes) {
    const UNetGolden golden("training");
    const Parameters& parameters = golden.model.parameters();
    const std::vector<float> start = parameters.values().to_vector();
    const Adam adam(
        parameters,
        {.learning_rate = 2e-3, .epsilon = 1e-4, .warmup = 3, .max_norm = 0.5, .ema_decay = 0.3});
    const DenoiserInput input = golden.input();
    Tensor loss;
    Program step([&] {
      const Tensor output = golden.model.denoiser()(input);
      loss = mean_squared_distance(output, golden.images("target")).keep();
      loss.backward();
      adam.step();
    });

    std::vector<float> losses, norms;
    const std::vector<int32_t> timesteps = golden.integers("t");
    for (size_t first = 0; first < timesteps.size(); first += input.t.count()) {
      input.t.upload(&timesteps[first]);
      step.run();
      losses.push_back(loss.item());
      norms.push_back(adam.gradient_norm());
    }
    EXPECT_LT(relative_error(losses, golden.file.floats("losses")), of_losses);
    EXPECT_LT(relative_error(norms, golden.file.floats("norms")), of_losses);

    // The weights themselves would match even if no step had been taken.
    const auto change_of = [&](const Tensor& flat) {
      std::vector<float> change = flat.to_vector();
      std::ranges::transform(change, start, change.begin(), std::minus{});
      return change;
    };
    EXPECT_LT(golden.error_of_all("change.", change_of(parameters.values())), of_changes);
    EXPECT_LT(golden.error_of_all("average_change.", change_of(adam.ema())), of_changes);
  }
};

TEST_P(UNetAgainstPyTorch, OutputOfEveryConfig) { expect_outputs(2e-5); }

TEST_P(UNetAgainstPyTorch, OutputOfEveryConfigInBf16) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  expect_outputs(4e-2);
}

TEST_P(UNetAgainstPyTorch, Gradients) { expect_gradients(2e-5, 1e-4); }

TEST_P(UNetAgainstPyTorch, GradientsWithPlainKernels) {
  device->tuning.variants["all"] = "plain";
  expect_gradients(2e-5, 1e-4);
}

TEST_P(UNetAgainstPyTorch, GradientsInBf16) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  expect_gradients(3e-2, 1e-1);
}

// tf32 has three bits more than bf16.
TEST_P(UNetAgainstPyTorch, GradientsInTf32) {
  DDPM_USE_PRECISION_OR_SKIP(tf32);
  expect_gradients(3e-2 / 8, 1e-1 / 8);
}

TEST_P(UNetAgainstPyTorch, RecordedTrainingSteps) { expect_training(1e-5, 1e-4); }

TEST_P(UNetAgainstPyTorch, RecordedTrainingStepsInBf16) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  expect_training(1e-2, 1e-1);
}

DDPM_ON_EACH_DEVICE(UNetAgainstPyTorch);

class UNetOfEveryConfig : public WithDevice {};

// The goldens hold the gradients of one network. For the others, the forward pass that they
// confirm is the reference: the loss must change along the gradient by the gradient's norm.
TEST_P(UNetOfEveryConfig, RecordedGradientIsTheSlopeOfTheLoss) {
  for (int i = 0; i < 12; ++i) {
    const UNetGolden golden(fmt::format("configs/{:02}", i));
    Parameters& parameters = golden.model.parameters();
    DenoiserInput input = golden.input();
    input.randomness = Randomness(5);
    const Tensor target = Tensor::randn(golden.file.shapes().at("output"), 1);
    Tensor loss;
    Program program([&] {
      loss = mean_squared_distance(golden.model.denoiser()(input), target).keep();
      loss.backward();
    });
    program.run();
    const std::vector<float> start = parameters.values().to_vector();
    const std::vector<float> gradient = parameters.gradients().to_vector();

    // The time path's gradients are small, so they would hide among the others.
    for (const char* part : {"time_emb", "conv", "norm"}) {
      std::vector<double> direction(start.size());
      double squared_norm = 0;
      for (const auto& entry : parameters.entries()) {
        if (entry.name.find(part) == std::string::npos) continue;
        for (int64_t at = entry.first; at < entry.first + element_count(entry.shape); ++at) {
          direction[at] = gradient[at];
          squared_norm += direction[at] * direction[at];
        }
      }
      const double norm = std::sqrt(squared_norm), step = 4e-3;
      const auto loss_at = [&](double distance) {
        std::vector<float> moved = start;
        for (size_t at = 0; at < moved.size(); ++at) moved[at] += distance * direction[at] / norm;
        parameters.assign(moved);
        program.run();
        return double{loss.item()};
      };
      EXPECT_NEAR((loss_at(step) - loss_at(-step)) / (2 * step) / norm, 1, 2e-3)
          << golden.folder << ", " << part;
    }
  }
}

TEST_P(UNetOfEveryConfig, DropsOutOnlyWhenGivenRandomness) {
  const NoGrad no_grad;
  for (int i = 0; i < 12; ++i) {
    const UNetGolden golden(fmt::format("configs/{:02}", i));
    DenoiserInput input = golden.input();
    const std::vector<float> sampling = golden.model.denoiser()(input).to_vector();
    input.randomness = Randomness(5);
    EXPECT_EQ(golden.model.denoiser()(input).to_vector() != sampling,
              golden.model.spec().network.dropout > 0);
  }
}

DDPM_ON_EACH_DEVICE(UNetOfEveryConfig);

TEST(UNetInput, LabelsAndSizesAreChecked) {
  const UNetGolden golden("training");
  const DenoiserInput input = golden.input();
  const Denoiser labelled = golden.model.denoiser();
  EXPECT_REFUSED(labelled({input.x, input.t}), "needs labels");
  EXPECT_REFUSED(labelled({Tensor::zeros({8, 7, 7, 1}), input.t, input.labels}), "`size = 8`");
  EXPECT_REFUSED(Model::from_preset("tiny", {32, 32, 1}).denoiser()(input), "takes no labels");
}

}  // namespace
}  // namespace ddpm::test
