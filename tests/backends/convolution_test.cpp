#include <gmock/gmock.h>

#include "kernels/cpu/plans/plans.h"
#include "kernels/products/libraries.h"
#include "kernels/products/patches.h"
#include "tests/support/devices.h"
#include "tests/support/operands.h"
#include "tests/support/plans.h"

namespace ddpm::test {
namespace {

constexpr ConvPass kConvPasses[] = {ConvPass::forward, ConvPass::data_gradient,
                                    ConvPass::weight_gradient};

struct ConvSizes {
  size_t first, second, result;
};

ConvSizes conv_sizes(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const size_t x = size_t{1} * shape.batch * shape.height * shape.width * shape.in_channels;
  const size_t w = size_t{1} * shape.out_channels * shape.kernel * shape.kernel * shape.in_channels;
  const size_t y =
      size_t{1} * shape.batch * shape.out_height() * shape.out_width() * shape.out_channels;
  if (problem.pass == ConvPass::forward) return {x, w, y};
  if (problem.pass == ConvPass::data_gradient) return {y, w, x};
  return {y, x, w};
}

// Calls `visit(x, w, y)` with the three indices of every term of the convolution's definition.
template <class Visit>
void for_each_conv_term(const ConvShape& shape, const Visit& visit) {
  size_t y = 0;
  for (int n = 0; n < shape.batch; ++n) {
    for (int i = 0; i < shape.out_height(); ++i) {
      for (int j = 0; j < shape.out_width(); ++j) {
        for (int k = 0; k < shape.out_channels; ++k, ++y) {
          for (int tap = 0; tap < shape.kernel * shape.kernel; ++tap) {
            const int row = i * shape.stride + tap / shape.kernel - shape.pad_before;
            const int column = j * shape.stride + tap % shape.kernel - shape.pad_before;
            if (row < 0 || row >= shape.height || column < 0 || column >= shape.width) continue;
            const size_t x = ((n * shape.height + row) * shape.width + column) * shape.in_channels;
            const size_t w = (k * shape.kernel * shape.kernel + tap) * shape.in_channels;
            for (int c = 0; c < shape.in_channels; ++c) visit(x + c, w + c, y);
          }
        }
      }
    }
  }
}

// One problem with random operands, the same on every device.
class ConvTrial {
 public:
  ConvTrial(Device& device, const ConvProblem& problem) : device_(device), problem_(problem) {}

  std::vector<double> run(bool captured = false) const {
    return run(device_.libraries().plan(problem_), captured);
  }

  std::vector<double> run(const PlanPointer<ConvOperands>& plan, bool captured = false,
                          bool packs = false) const {
    const auto result = DeviceArray::poisoned(device_, problem_.type, sizes_.result);
    const auto workspace = poisoned_workspace(device_, plan->workspace_bytes());
    const auto packed = poisoned_workspace(device_, plan->packed_bytes());
    if (packs) plan->pack(second_.data(), packed.data());
    const std::function<void()> work = [&] {
      plan->run({first_.data(), packs ? nullptr : second_.data(), result.data(),
                 problem_.bias ? bias_.data() : nullptr,
                 problem_.residual ? residual_.data() : nullptr, workspace.data(),
                 packs ? packed.data() : nullptr});
    };
    (captured ? device_.capture(work) : work)();
    return result.values();
  }

  std::vector<double> expected() const {
    const auto first = first_.values();
    const auto second = second_.values();
    const auto bias = bias_.values();
    auto result = problem_.residual ? residual_.values() : std::vector<double>(sizes_.result);
    for (size_t i = 0; problem_.bias && i < result.size(); ++i) result[i] += bias[i % bias.size()];
    for_each_conv_term(problem_.shape, [&](size_t x, size_t w, size_t y) {
      if (problem_.pass == ConvPass::forward) result[y] += first[x] * second[w];
      if (problem_.pass == ConvPass::data_gradient) result[x] += first[y] * second[w];
      if (problem_.pass == ConvPass::weight_gradient) result[w] += first[y] * second[x];
    });
    return result;
  }

 private:
  DeviceArray random(size_t count) {
    return DeviceArray::random(device_, problem_.type, count, generator_);
  }

  Device& device_;
  ConvProblem problem_;
  ConvSizes sizes_ = conv_sizes(problem_);
  std::mt19937 generator_{7};
  DeviceArray first_ = random(sizes_.first);
  DeviceArray second_ = random(sizes_.second);
  DeviceArray bias_ = random(problem_.pass == ConvPass::forward ? problem_.shape.out_channels
                                                                : problem_.shape.in_channels);
  DeviceArray residual_ = random(sizes_.result);
};

class Convolution : public OnEachDevice {
 protected:
  // Every pass, type and variant. The bias and the residual take turns.
  void check(const ConvShape& shape) {
    ++turn_;
    for (const DType type : float_types_of(*device)) {
      // The two 16-bit types share all but one instruction, so they take turns too.
      if (has_bf16(*device) && type == (turn_ / 4 % 2 == 0 ? DType::f16 : DType::bf16)) continue;
      check(shape, type, plans_of_each_variant<ConvCall>);
    }
  }

  template <class Plans>
  void check(const ConvShape& shape, DType type, const Plans& plans_for) {
    for (const ConvPass pass : kConvPasses) {
      const ConvProblem problem{shape, pass, type,
                                pass != ConvPass::weight_gradient && turn_ % 2 == 1,
                                pass == ConvPass::forward && turn_ / 2 % 2 == 1};
      const ConvTrial trial(*device, problem);
      const auto expected = trial.expected();
      for (const auto& [name, plan] : plans_for(*device, ConvCall{problem})) {
        const bool rounds_twice = name == "parts" || name == "winograd_bf16";
        const std::vector<double> actual = trial.run(plan);
        ASSERT_TRUE(matches_on(*device, type, actual, expected, rounds_twice))
            << problem.key() << ", " << name;
        if (plan->packed_bytes() == 0) continue;
        ASSERT_TRUE(trial.run(plan, false, /*packs=*/true) == actual)
            << problem.key() << ", " << name;
      }
    }
  }

  int turn_ = 0;
};

TEST_P(Convolution, ShapesOfTheUNetMatchFloat64) {
  check({3, 28, 28, 1, 32, 3, 1, 1, 1});
  check({3, 28, 28, 32, 1, 3, 1, 1, 1});
  check({2, 16, 16, 3, 32, 3, 1, 1, 1});
  check({2, 14, 14, 96, 32, 3, 1, 1, 1});
  check({3, 7, 7, 128, 64, 3, 1, 1, 1});
  check({1, 4, 4, 272, 144, 3, 1, 1, 1});
  check({5, 4, 4, 144, 160, 3, 1, 1, 1});
  check({3, 14, 14, 32, 32, 3, 2, 1, 1});
  check({3, 16, 16, 32, 32, 3, 2, 0, 1});
  check({3, 14, 14, 32, 24, 4, 2, 1, 1});
}

TEST_P(Convolution, RandomShapesMatchFloat64) {
  std::mt19937 generator(1);
  const auto between = [&](int low, int high) { return random_between(generator, low, high); };
  for (int trial = 0; trial < 40; ++trial) {
    const int kernel = between(1, 5);
    check({between(1, 3), between(kernel, 13), between(kernel, 13), between(1, 20), between(1, 20),
           kernel, between(1, 3), between(0, kernel - 1), between(0, kernel - 1)});
  }
}

TEST_P(Convolution, RandomThreeByThreeShapesMatchFloat64) {
  std::mt19937 generator(2);
  const auto between = [&](int low, int high) { return random_between(generator, low, high); };
  for (int trial = 0; trial < 30; ++trial) {
    const int before = between(0, 2);
    const int after = between(0, 2);
    const int least = greater(1, 3 - before - after);
    check({between(1, 4), between(least, 15), between(least, 15), between(1, 40), between(1, 40), 3,
           1, before, after});
  }
}

// A small card's budget cuts these into slices of two images, of one, and of a few rows.
TEST_P(Convolution, ProductsOfPatchesMatchFloat64InSlices) {
  const auto sliced = [](Device& on, const ConvCall& call) {
    const size_t memory = std::exchange(on.memory_bytes, 1 << 20);
    const auto plan = plan_with_patches(on, call.problem);
    on.memory_bytes = memory;
    EXPECT_GT(plan->launches(), 3) << call.problem.key();
    return std::vector<NamedPlan<ConvOperands>>{{"patches", plan}};
  };
  for (const ConvShape& shape : {ConvShape{4, 7, 7, 3, 9, 3, 1, 1, 1},
                                 {3, 9, 9, 16, 3, 3, 1, 0, 2},
                                 {2, 16, 14, 16, 8, 3, 2, 0, 1},
                                 {1, 12, 11, 11, 5, 4, 2, 1, 1}}) {
    ++turn_;
    check(shape, DType::f32, sliced);
  }
}

TEST_P(Convolution, LongSumsMatchFloat64) {
  check({9, 44, 36, 8, 8, 3, 1, 1, 1});
  check({9, 44, 36, 4, 8, 3, 2, 1, 1});
}

TEST_P(Convolution, Tf32MatchesFloat64ToItsTenBits) {
  DDPM_USE_PRECISION_OR_SKIP(tf32);
  check({3, 14, 14, 32, 64, 3, 1, 1, 1});
  check({3, 16, 16, 32, 32, 3, 2, 0, 1});
  check({3, 14, 14, 32, 24, 4, 2, 1, 1});
}

TEST_P(Convolution, CapturedRunGivesTheSameBits) {
  for (const ConvPass pass : kConvPasses) {
    const ConvTrial trial(*device, {{4, 12, 12, 16, 24, 3, 1, 1, 1}, pass, DType::f32});
    EXPECT_EQ(trial.run(/*captured=*/true), trial.run());
  }
}

TEST_P(Convolution, EqualProblemsShareAPlan) {
  const ConvProblem problem{{2, 8, 8, 8, 8, 3, 1, 1, 1}, ConvPass::forward, DType::f32};
  ConvProblem with_bias = problem;
  with_bias.bias = true;
  EXPECT_EQ(device->libraries().plan(problem), device->libraries().plan(problem));
  EXPECT_NE(device->libraries().plan(problem), device->libraries().plan(with_bias));
}

TEST_P(Convolution, RefusesImpossibleProblems) {
  const auto refusal = [&](const ConvProblem& problem, const char* message) {
    EXPECT_THAT([&] { device->libraries().plan(problem); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr(message)));
  };
  refusal({{1, 2, 8, 4, 4, 3, 1, 0, 0}, ConvPass::forward, DType::f32}, "larger than");
  refusal({{1, 8, 8, 4, 4, 3, 0, 1, 1}, ConvPass::forward, DType::f32}, "positive");
  refusal({{1, 8, 8, 4, 4, 3, 1, 1, 1}, ConvPass::forward, DType::u8}, "f32 or bf16");
  refusal({{1, 8, 8, 4, 4, 3, 1, 1, 1}, ConvPass::weight_gradient, DType::f32, true}, "bias");
}

DDPM_ON_EACH_DEVICE(Convolution);

using MmaConvolution = Convolution;

TEST_P(MmaConvolution, EveryTileMatchesFloat64OnRaggedShapes) {
  for (const ConvShape& shape : {ConvShape{2, 9, 8, 8, 136, 3, 1, 1, 1},
                                 {1, 7, 5, 136, 16, 3, 2, 0, 1},
                                 {2, 10, 8, 24, 8, 4, 2, 1, 1},
                                 {3, 7, 7, 3, 24, 3, 1, 1, 1},
                                 {3, 7, 7, 24, 3, 3, 1, 1, 1},
                                 {1, 8, 11, 5, 19, 2, 3, 1, 0},
                                 {1, 9, 8, 8, 16, 2, 3, 1, 0},
                                 {1, 9, 10, 8, 8, 5, 2, 2, 1}}) {
    const bool takes_bf16 = ++turn_ > 3 && has_bf16(*device);
    check(shape, takes_bf16 ? DType::bf16 : DType::f16, plans_of_each_tile<ConvCall>);
  }
}

INSTANTIATE_TEST_SUITE_P(, MmaConvolution, ::testing::Values("cuda"), device_test_name);

TEST(CpuConvolution, ThreadCountChangesNoBit) {
  const auto device = open_device({.name = "cpu"});
  for (const ConvShape& shape :
       {ConvShape{8, 28, 28, 32, 32, 3, 1, 1, 1}, ConvShape{2, 4, 4, 256, 160, 3, 1, 1, 1},
        ConvShape{8, 28, 28, 16, 24, 4, 2, 1, 1}}) {
    for (const ConvPass pass : kConvPasses) {
      for (const DType type : {DType::f32, DType::bf16}) {
        const ConvProblem problem{shape, pass, type};
        const ConvTrial trial(*device, problem);
        std::map<std::string, std::vector<double>> alone;
        for (const int threads : {1, 2, 3, 7}) {
          device->threads = threads;
          for (const auto& [name, plan] : plans_of_each_variant(*device, ConvCall{problem})) {
            const auto result = trial.run(plan);
            ASSERT_TRUE(alone.emplace(name, result).first->second == result)
                << problem.key() << ", " << name << ", " << threads;
          }
        }
      }
    }
  }
}

// Several blocks of tiles and panels of filters that no cache holds, all with ragged ends.
TEST(CpuConvolution, WinogradErrsInBf16LittleMoreThanRoundingDoes) {
  if (!cpu::has_fast_bf16()) GTEST_SKIP() << "this CPU has no fast bf16";
  const auto device = open_device({.name = "cpu"});
  for (const ConvPass pass : kConvPasses) {
    const ConvProblem problem{{3, 19, 17, 139, 133, 3, 1, 1, 1}, pass, DType::bf16};
    EXPECT_EQ(device->libraries().choose(problem).variant, "winograd_bf16");
    const ConvTrial trial(*device, problem);
    const std::vector<double> actual = trial.run(), expected = trial.expected();
    double errors = 0, squares = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      errors += std::pow(actual[i] - expected[i], 2);
      squares += std::pow(expected[i], 2);
    }
    // Rounding the factors gives 0.38%, and the result 0.17%. F(4, 3) would give 1%.
    EXPECT_LT(std::sqrt(errors / squares), 0.0045) << problem.key();
  }
}

}  // namespace
}  // namespace ddpm::test
