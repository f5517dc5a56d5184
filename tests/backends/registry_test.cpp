// Variants from outside the library, and requests for variants.
#include <gmock/gmock.h>

#include "kernels/core/problems.h"
#include "kernels/products/libraries.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"
#include "tests/support/plans.h"

namespace ddpm::test {
namespace {

using ::testing::HasSubstr;

// No other test has these numbers of channels, so the variants below serve only these two.
constexpr ConvProblem kOfTheLazy = {{1, 4, 4, 51, 8, 3, 1, 1, 1}, ConvPass::forward, DType::f32};
constexpr ConvProblem kOfTheSlow = {{1, 4, 4, 53, 8, 3, 1, 1, 1}, ConvPass::forward, DType::f32};

void write_zeros(Device& device, const ConvCall& call) {
  device.zero(call.operands.result, count_elements(call.problem).result * sizeof(float));
}

// The library's own plan, three times over.
struct Thrice final : ConvPlan {
  size_t workspace_bytes() const override { return once->workspace_bytes(); }
  void run(const ConvOperands& operands) const override {
    for (int i = 0; i < 3; ++i) once->run(operands);
  }
  PlanPointer<ConvOperands> once;
};

Offer<ConvCall> offer_thrice(Device& device, const ConvCall& call) {
  const Tuning asked = device.tuning;
  device.tuning.variants = {{"all", "plain"}};
  auto plan = std::make_shared<Thrice>();
  plan->once = device.libraries().plan(call.problem);
  device.tuning = asked;
  return Offer<ConvCall>::of({{"3x", [plan] { return plan; }}});
}

template <int kChannels>
bool serves_channels(const Device& /*device*/, const ConvCall& call) {
  return call.problem.shape.in_channels == kChannels;
}

class Registry : public OnEachDevice {
 protected:
  static void SetUpTestSuite() {
    register_variant(kernels::conv_forward, {"lazy", write_zeros, serves_channels<51>});
    register_variant(kernels::conv_forward, {"slow", nullptr, serves_channels<53>, offer_thrice});
  }

  std::string chosen(const ConvProblem& problem, const std::string& request = "") {
    device->tuning.variants = {{"conv_forward", request}};
    return device->libraries().choose(problem).variant;
  }
  std::string usual() const { return device->is_cuda() ? "cudnn" : "winograd"; }

  const TempFolder folder;
  const ScopedVariable cache{"DDPM_CACHE_DIR", folder.path().string()};
};

TEST_P(Registry, AVariantThatIsFastButWrongIsNeverChosen) {
  ::testing::internal::CaptureStderr();
  const std::string variant = chosen(kOfTheLazy);
  const std::string warnings = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(variant, usual());
  if (!device->is_cuda()) return;
  EXPECT_THAT(warnings, HasSubstr("'lazy' is dropped"));
  EXPECT_THAT([&] { chosen(kOfTheLazy, "lazy"); },
              ::testing::ThrowsMessage<Error>(HasSubstr("lazy is wrong")));
}

TEST_P(Registry, ASlowerVariantRunsOnlyWhereItIsAskedForAndLeavesTheStoredChoice) {
  EXPECT_EQ(chosen(kOfTheSlow), usual());
  const PlanChoices before = device->libraries().choices();
  EXPECT_EQ(chosen(kOfTheSlow, "slow"), "slow");
  EXPECT_EQ(chosen(kOfTheSlow), usual());
  EXPECT_THAT(device->libraries().choices(), ::testing::IsSupersetOf(before));
}

TEST_P(Registry, PlainAsksForTheLibrary) {
  EXPECT_EQ(chosen(kOfTheSlow, "plain"), device->is_cuda() ? "cudnn" : "im2col");
  device->tuning.variants = {{"conv", "plain"}, {kOfTheSlow.key(), "slow"}};
  EXPECT_EQ(device->libraries().choose(kOfTheSlow).variant, "slow");
}

// Checkpoints hold these keys and names, so they must keep their meaning.
TEST_P(Registry, ChoicesThatEarlierReleasesStoredStillResolve) {
  if (!device->is_cuda()) GTEST_SKIP() << "only a GPU stores choices";
  device->libraries().choose(kOfTheSlow);
  const std::string known = device->libraries().choices().begin()->first;
  const std::string setting = known.substr(0, known.find(": ") + 2);
  for (const auto& [problem, key, name] :
       {std::tuple{ConvProblem{{2, 6, 6, 3, 72, 3, 1, 1, 1}, ConvPass::forward, DType::f16, true},
                   "conv forward f16 2x6x6 3>72 k3 s1 p1,1 +bias", "mma 64x64 split=1"},
        {ConvProblem{{1, 8, 8, 16, 64, 3, 2, 0, 1}, ConvPass::data_gradient, DType::f16},
         "conv data_gradient f16 1x8x8 16>64 k3 s2 p0,1", "mma 128x16 split=2"},
        {ConvProblem{{1, 8, 8, 8, 8, 4, 2, 1, 1}, ConvPass::data_gradient, DType::f16, true},
         "conv data_gradient f16 1x8x8 8>8 k4 s2 p1,1 +bias", "parts"}}) {
    device->libraries().prefer({{setting + key, name}});
    ::testing::internal::CaptureStderr();
    EXPECT_THAT(name, ::testing::StartsWith(device->libraries().choose(problem).variant));
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
    EXPECT_EQ(device->libraries().choices().at(setting + key), name);
  }
}

TEST_P(Registry, ANameMustBeOneNewWord) {
  for (const char* name : {"lazy", "mma", "plain", "two words", ""}) {
    EXPECT_THROW(register_variant(kernels::conv_forward, {name, write_zeros}), Error) << name;
  }
  EXPECT_THROW(register_variant(kernels::conv_forward, {"empty"}), Error);
}

DDPM_ON_EACH_DEVICE(Registry);

}  // namespace
}  // namespace ddpm::test
