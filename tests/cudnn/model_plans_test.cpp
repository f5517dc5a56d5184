// cuDNN has a plan for every convolution of every preset. It needs no GPU: the presets are recorded
// on the planning device, and cuDNN plans for the description of an H200.
#include <map>

#include "engine/autograd.h"
#include "engine/program.h"
#include "engine/program/planning_device.h"
#include "engine/storage.h"
#include "kernels/cuda/offline_plans.h"
#include "models/model.h"
#include "models/presets.h"
#include "tests/support/files.h"

namespace ddpm::test {
namespace {

// Of a training step and of sampling, each once, by key.
std::map<std::string, ConvProblem> convolutions_of_preset(const std::string& name,
                                                          Precision precision) {
  const auto planner = std::make_shared<PlanningDevice>();
  planner->precision = precision;
  planner->tuning.variants["conv"] = "cudnn";
  const DeviceScope scope(planner);
  const Preset preset = find_preset(name).value();
  const Model model(preset.spec);
  const ImageShape shape = model.image_shape();
  const auto denoise = [&](int batch) {
    const Tensor x = Tensor::zeros({batch, shape.height, shape.width, shape.channels});
    return model.denoiser()({x, Tensor::zeros({batch}, DType::i32)});
  };
  const Program program([&] {
    sum(denoise(preset.recipe.batch)).backward();
    const NoGrad no_grad;
    denoise(1);
    denoise(name == "celebahq256" ? 16 : 256);
  });
  std::map<std::string, ConvProblem> distinct;
  for (const ConvProblem& problem : planner->convolutions())
    distinct.emplace(problem.key(), problem);
  return distinct;
}

class PresetConvolutions : public ::testing::TestWithParam<std::string> {};

TEST_P(PresetConvolutions, AllHaveACudnnPlanOnAnH200) {
  for (const Precision precision : {Precision::bf16, Precision::tf32, Precision::fp32}) {
    const auto problems = convolutions_of_preset(GetParam(), precision);
    ASSERT_GT(problems.size(), 30U);
#ifdef DDPM_WITH_CUDA
    const std::string card = read_file(DDPM_SOURCE_DIR "/tests/golden/h200-device-properties.json");
    for (const auto& [key, problem] : problems) {
      EXPECT_GT(count_cudnn_plans(problem, precision, card), 0) << key;
    }
#else
    GTEST_SKIP() << "a build without CUDA";
#endif
  }
}

INSTANTIATE_TEST_SUITE_P(, PresetConvolutions,
                         ::testing::Values("tiny", "small", "cifar10", "celebahq256"),
                         [](const auto& preset) { return preset.param; });

}  // namespace
}  // namespace ddpm::test
