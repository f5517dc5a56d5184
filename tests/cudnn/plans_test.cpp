// cuDNN builds plans from the description of a card, so these tests need no GPU. They show that a
// plan exists, not what it computes.
#include <gmock/gmock.h>

#include "kernels/cuda/offline_plans.h"
#include "tests/cudnn/cards.h"

namespace ddpm::test {
namespace {

#ifdef DDPM_WITH_CUDA

std::vector<ConvProblem> problems_of_every_kind(Precision precision) {
  const DType type = precision == Precision::bf16 ? DType::bf16 : DType::f32;
  std::vector<ConvProblem> problems;
  for (const ConvShape& shape : std::vector<ConvShape>{{32, 28, 28, 1, 32, 3, 1, 1, 1},
                                                       {32, 28, 28, 32, 1, 3, 1, 1, 1},
                                                       {32, 7, 7, 128, 64, 3, 1, 1, 1},
                                                       {32, 14, 14, 64, 64, 3, 2, 1, 1},
                                                       {128, 32, 32, 3, 128, 3, 1, 1, 1},
                                                       {128, 32, 32, 384, 128, 3, 1, 1, 1},
                                                       {128, 32, 32, 128, 128, 3, 2, 0, 1},
                                                       {128, 32, 32, 256, 256, 4, 2, 1, 1},
                                                       {1, 4, 4, 512, 256, 3, 1, 1, 1},
                                                       {16, 256, 256, 128, 3, 3, 1, 1, 1},
                                                       {16, 256, 256, 128, 128, 3, 2, 0, 1},
                                                       {3, 9, 11, 5, 7, 5, 3, 0, 2}}) {
    problems.push_back({shape, ConvPass::data_gradient, type});
    problems.push_back({shape, ConvPass::weight_gradient, type});
    for (int extras = 0; extras < 4; ++extras) {
      problems.push_back({shape, ConvPass::forward, type, extras % 2 == 1, extras / 2 == 1});
    }
  }
  return problems;
}

TEST(CudnnPlans, ExistOnAnH200InEveryPrecision) {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    for (const ConvProblem& problem : problems_of_every_kind(precision)) {
      EXPECT_GT(count_cudnn_plans(problem, precision, h200_properties()), 0) << problem.key();
    }
  }
}

TEST(CudnnPlans, ExistFromTuringToBlackwell) {
  for (const auto& [architecture, shared_kibibytes] :
       {std::pair{75, 64}, {80, 163}, {86, 99}, {89, 99}, {100, 227}, {120, 99}}) {
    const Precision precision = architecture >= 80 ? Precision::bf16 : Precision::fp32;
    const std::string properties = properties_of(architecture, shared_kibibytes << 10);
    for (const ConvProblem& problem : problems_of_every_kind(precision)) {
      EXPECT_GT(count_cudnn_plans(problem, precision, properties), 0)
          << problem.key() << " on sm_" << architecture;
    }
  }
}

constexpr ConvShape kResnetShape{128, 32, 32, 128, 128, 3, 1, 1, 1};

TEST(CudnnPlans, BiasAndResidualAreFusedWithUnfusedPlansInReserve) {
  const auto plans = list_cudnn_plans({kResnetShape, ConvPass::forward, DType::bf16, true, true},
                                      Precision::bf16, h200_properties());
  ASSERT_GE(plans.size(), 2U);
  EXPECT_FALSE(plans.front().choice.ends_with("unfused"));
  EXPECT_TRUE(plans.back().choice.ends_with("unfused"));
}

TEST(CudnnPlans, Fp32RefusesTheTensorCoresThatTf32Takes) {
  const ConvProblem problem{kResnetShape, ConvPass::forward, DType::f32};
  const auto tf32 = list_cudnn_plans(problem, Precision::tf32, h200_properties());
  ASSERT_FALSE(tf32.empty());
  EXPECT_FALSE(rebuild_cudnn_plan(problem, Precision::fp32, h200_properties(), tf32[0].choice));
}

TEST(CudnnPlans, StoredChoiceRebuildsTheSamePlan) {
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    for (const ConvProblem& problem : problems_of_every_kind(precision)) {
      for (const OfflinePlan& plan : list_cudnn_plans(problem, precision, h200_properties())) {
        ASSERT_EQ(rebuild_cudnn_plan(problem, precision, h200_properties(), plan.choice), plan)
            << problem.key() << ": " << plan.choice;
      }
    }
  }
}

TEST(CudnnPlans, UnknownChoiceAndDamagedPropertiesAreRefused) {
  const ConvProblem problem{kResnetShape, ConvPass::forward, DType::bf16};
  EXPECT_FALSE(rebuild_cudnn_plan(problem, Precision::bf16, h200_properties(), "engine=9999"));
  EXPECT_THROW(count_cudnn_plans(problem, Precision::bf16, "{"), Error);
}

#else

TEST(CudnnPlans, Exist) { GTEST_SKIP() << "a build without CUDA"; }

#endif

}  // namespace
}  // namespace ddpm::test
