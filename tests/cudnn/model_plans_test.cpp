// cuDNN has a plan for every convolution of every preset. It needs no GPU: the presets are recorded
// on the planning device, and cuDNN plans for descriptions of cards.
#include <map>

#include "engine/autograd.h"
#include "engine/program.h"
#include "engine/program/planning_device.h"
#include "engine/storage.h"
#include "kernels/core/problems.h"
#include "kernels/cuda/offline_plans.h"
#include "models/model.h"
#include "models/training/recipes.h"
#include "tests/cudnn/cards.h"

namespace ddpm::test {
namespace {

// Of a training step and of sampling, each once, by key.
std::map<std::string, ConvProblem> convolutions_of_preset(const std::string& name,
                                                          Precision precision) {
  const auto planner = std::make_shared<PlanningDevice>();
  planner->precision = precision;
  planner->tuning.variants["conv"] = "cudnn";
  const DeviceScope scope(planner);
  const ModelSource preset = find_model(name, Job());
  const Model model(preset.spec);
  const ImageShape shape = model.image_shape();
  const auto denoise = [&](int batch) {
    const Tensor x = Tensor::zeros({batch, shape.height, shape.width, shape.channels});
    return model.denoiser()({x, Tensor::zeros({batch}, DType::i32)});
  };
  const Program program([&] {
    sum(denoise(name == "celebahq256" ? 8
                                      : with_recipe(Settings::object(), preset).value("batch", 0)))
        .backward();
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

// In fp32, some have only fallback engines. Products of patches serve those: see the simulator's
// test.
TEST_P(PresetConvolutions, AllHaveARealEngineWithinTheBudgetInEachCardsOwnPrecision) {
  struct Card {
    int architecture, shared_kib;
    size_t memory_gib;
    Precision precision;
  };
  for (const Card& card : {Card{75, 64, 15, Precision::fp16},
                           {80, 163, 40, Precision::bf16},
                           {89, 99, 24, Precision::bf16},
                           {90, 227, 140, Precision::bf16},
                           {90, 227, 140, Precision::tf32},
                           {90, 227, 140, Precision::fp32},
                           {100, 227, 180, Precision::bf16},
                           {120, 99, 32, Precision::bf16}}) {
    const auto problems = convolutions_of_preset(GetParam(), card.precision);
    ASSERT_GT(problems.size(), 30U);
#ifdef DDPM_WITH_CUDA
    PlanningDevice device;
    device.memory_bytes = card.memory_gib << 30;
    const std::string properties = properties_of(card.architecture, card.shared_kib << 10);
    for (const auto& [key, problem] : problems) {
      const auto plans =
          list_cudnn_plans(problem, card.precision, properties, workspace_budget(device, problem));
      ASSERT_FALSE(plans.empty()) << key << " on sm_" << card.architecture;
      const bool is_known_gap = card.precision == Precision::fp32 &&
                                problem.pass == ConvPass::data_gradient &&
                                problem.shape.stride == 2;
      EXPECT_TRUE(!plans[0].is_fallback || is_known_gap) << key << " on sm_" << card.architecture;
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
