// What the hot kernels may cost, by the counts of a launch observer such as the simulator's.
#include <fmt/core.h>

#include "engine/ops/launches.h"
#include "kernels/products/libraries.h"
#include "tests/support/plans.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

class Budget : public WithDevice {
 protected:
  void SetUp() override {
    WithDevice::SetUp();
    if (IsSkipped()) return;
    if (counts_of("combine", [] { Tensor::zeros({8}) + 1; }).empty()) GTEST_SKIP() << "no counters";
  }

  static LaunchCounters counts_of(const std::string& name, const std::function<void()>& record) {
    LaunchCounters counts;
    Program(record).walk([&](const LaunchInfo& launch, const auto& run) {
      run();
      if (launch.name == name) counts = launch.counters;
    });
    return counts;
  }

  // With one tile and no split, whatever the chooser would take.
  template <class Args>
  LaunchCounters counts_of_tile(const Args& call, int tile) {
    const std::unique_ptr<Trial> trial = case_of(*device, call.problem).prepare();
    const auto plan = trial->candidates("mma").at(0).list().at(0).build();
    const Args bound = {call.problem,
                        dynamic_cast<const PlanOnTrial<typename Args::Operands>&>(*plan).operands};
    mma::Geometry g = mma::geometries(*device, call.problem).at(0);
    g = {g.m,
         g.n,
         g.k,
         g.batch,
         g.is_packed,
         tile > 0 ? tile : g.tile_m,
         tile > 0 ? tile : g.tile_n};
    LaunchCounters counts = observed("mma", trial->operands, [&] { mma::run(*device, bound, g); });
    device->synchronize();
    return counts;
  }

  // A longer sum differs from a shorter one only by turns of the inner loop, which read `bytes`.
  static void expect_a_clean_loop(LaunchCounters shorter, LaunchCounters longer, double bytes) {
    EXPECT_GT(longer["shared_requests"], shorter["shared_requests"]);
    EXPECT_EQ(longer["shared_conflicts"], shorter["shared_conflicts"]);
    EXPECT_EQ(32 * (longer["global_sectors"] - shorter["global_sectors"]), bytes);
  }
};

TEST_P(Budget, MmaProductsReadWholeSectorsWithNoBankConflict) {
  for (const int tile : {64, 128}) {
    for (int turn = 0; turn < 4; ++turn) {
      const auto counts = [&](int64_t k) {
        const auto layout = [&](bool by_depth, bool transposed) {
          return MatrixLayout{by_depth ? tile : k, 0, transposed};
        };
        return counts_of_tile(MatmulCall{{tile,
                                          tile,
                                          k,
                                          1,
                                          layout(turn % 2, turn % 2),
                                          layout(turn < 2, turn >= 2),
                                          {tile},
                                          DType::f16,
                                          DType::f16}},
                              tile);
      };
      SCOPED_TRACE(fmt::format("tile {}, layout {}", tile, turn));
      expect_a_clean_loop(counts(64), counts(128), 2.0 * tile * 64 * 2);
    }
  }
}

// With no padding, so that every tap is read. 0 stands for the narrow tile.
TEST_P(Budget, MmaConvolutionsReadWholeSectorsWithNoBankConflict) {
  for (const int tile : {0, 64, 128}) {
    SCOPED_TRACE(tile);
    const int wide = tile > 0 ? tile : 128, narrow = tile > 0 ? tile : 16;
    const auto expect_clean = [&](ConvPass pass, const auto& shape_for, int more_depth) {
      const auto counts = [&](int size) {
        return counts_of_tile(ConvCall{{shape_for(size), pass, DType::f16}}, tile);
      };
      expect_a_clean_loop(counts(32), counts(64), 2.0 * (wide + narrow) * more_depth);
    };
    expect_clean(
        ConvPass::forward, [&](int c) { return ConvShape{1, 3, wide + 2, c, narrow, 3, 1, 0, 0}; },
        9 * 32);
    expect_clean(
        ConvPass::data_gradient,
        [&](int k) { return ConvShape{1, 1, wide, narrow, k, 1, 1, 0, 0}; }, 32);
    expect_clean(
        ConvPass::weight_gradient,
        [&](int j) { return ConvShape{1, 1, j, wide, narrow, 1, 1, 0, 0}; }, 32);
  }
}

// A 3×3 filter of stride 2 has 9 taps for every four pixels. Padded to 4×4 it would have 16.
TEST_P(Budget, MmaStridedDataGradientMultipliesOnlyItsNineTaps) {
  const ConvShape shape = {1, 16, 16, 64, 64, 3, 2, 0, 1};
  EXPECT_EQ(counts_of_tile(ConvCall{{shape, ConvPass::data_gradient, DType::f16}}, 64)["flops"],
            shape.flops());
}

TEST_P(Budget, MmaAttentionTakesFiveProductsBackward) {
  device->tuning.variants["attention"] = "mma";
  for (const int64_t width : {64, 256}) {
    LaunchCounters counts = counts_of("attention_backward", [&] {
      sum(attention(cast(Tensor::randn({1, 128, 3 * width}, 1).requires_grad(), DType::f16), 1))
          .backward();
    });
    EXPECT_EQ(counts["flops"], 5 * 2.0 * 128 * 128 * width);
  }
}

// Twice the tokens in one head is twice the inner loop of two images, and the same of all else.
TEST_P(Budget, MmaAttentionReadsWholeSectorsWithNoBankConflict) {
  device->tuning.variants["attention"] = "mma";
  for (const int64_t width : {32, 256}) {
    const auto counts = [&](const char* pass, int64_t batch) {
      return counts_of(pass, [&] {
        const Tensor qkv = Tensor::randn({batch, 128 / batch, 3 * width}, 1).requires_grad();
        sum(attention(cast(qkv, DType::f16), 1)).backward();
      });
    };
    expect_a_clean_loop(counts("attention", 2), counts("attention", 1), 2 * 2 * 64 * width * 2.0);
    LaunchCounters shorter = counts("attention_backward", 2),
                   longer = counts("attention_backward", 1);
    EXPECT_GT(longer["shared_requests"], shorter["shared_requests"]);
    EXPECT_EQ(longer["shared_conflicts"], shorter["shared_conflicts"]);
  }
}

// The shapes of cifar10, at their worst: with dropout, a time shift and an addend. Two images on
// two multiprocessors are cut up as 128 are on an H200.
TEST_P(Budget, GroupNormBackwardTakesAtMost48InstructionsAValue) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  device->multiprocessors = 2;
  device->tuning.variants["all"] = "tiled";
  for (const auto& [side, channels] : {std::pair<int64_t, int64_t>{32, 128},
                                       {32, 384},
                                       {16, 256},
                                       {16, 512},
                                       {8, 256},
                                       {4, 256}}) {
    const Shape shape = {2, side, side, channels};
    LaunchCounters counts = counts_of("group_norm_backward", [&] {
      const Tensor x = cast(Tensor::randn(shape, 1).requires_grad(), DType::bf16);
      const Tensor gamma = Tensor::randn({shape[3]}, 2).requires_grad();
      const GroupNormOptions options = {.shift = {Tensor::randn({2, shape[3]}, 3).requires_grad()},
                                        .silu = true,
                                        .dropout = 0.1F,
                                        .randomness = Randomness(0)};
      (group_norm(x, gamma, Tensor::randn({shape[3]}, 4), 32, 1e-5F, options) + x)
          .backward(Tensor::randn(shape, 5, DType::bf16));
    });
    const double each = counts["thread_instructions"] / static_cast<double>(element_count(shape));
    fmt::print("{}: {:.1f} instructions a value\n", describe(shape), each);
    EXPECT_GT(each, 10);
    // A channel's own work is shared by too few pixels in the 4×4 maps, 2% of all values.
    EXPECT_LE(each, side == 4 ? 64 : 48) << describe(shape);
  }
}

// At the width of dit-s, whose tokens are the shortest rows.
TEST_P(Budget, ATransformersKernelsTakeFewInstructionsAValue) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  const Shape shape = {2, 64, 384};
  const auto record = [&] {
    const Tensor x = cast(Tensor::randn(shape, 1).requires_grad(), DType::bf16);
    const Tensor modulation = Tensor::randn({2, 3 * shape[2]}, 2).requires_grad();
    const Tensor h = layer_norm(x, {.scale = {modulation, 0}, .offset = {modulation, shape[2]}});
    gated_residual(x, gelu_tanh(h), {modulation, 2 * shape[2]})
        .backward(Tensor::randn(shape, 3, DType::bf16));
  };
  for (const auto& [kernel, budget] : {std::pair{"layer_norm", 40},
                                       {"layer_norm_backward", 48},
                                       {"gated_residual", 16},
                                       {"modulation_backward", 24},
                                       {"gelu_tanh", 24}}) {
    const double each = counts_of(kernel, record)["thread_instructions"] /
                        static_cast<double>(element_count(shape));
    fmt::print("{}: {:.1f} instructions a value\n", kernel, each);
    EXPECT_GT(each, 2) << kernel;
    EXPECT_LE(each, budget) << kernel;
  }
}

INSTANTIATE_TEST_SUITE_P(, Budget, ::testing::Values("cuda"), device_test_name);

}  // namespace
}  // namespace ddpm::test
