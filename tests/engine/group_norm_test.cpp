// GroupNorm and everything that is fused into it.
#include "kernels/nn/group_norm.h"

#include "kernels/nn/sum_rows.h"
#include "tests/engine/op_check.h"
#include "tests/support/files.h"
#include "tests/support/variants.h"

namespace ddpm::test {
namespace {

// Large enough that leaving it out would show.
constexpr float kNormEpsilon = 0.01F;

struct NormSize {
  int batch, pixels, first, second, groups;

  int channels() const { return first + second; }
  Shape joined() const { return {batch, pixels, channels()}; }
  // x, a second x, γ and β.
  std::vector<Operand> operands() const {
    return {{.shape = {batch, pixels, first}, .sigma = 1.5F, .mean = 0.5F},
            {second > 0 ? Shape{batch, pixels, second} : Shape{}},
            weight_of({channels()}),
            weight_of({channels()})};
  }
  std::string name() const { return describe(Shape{batch, pixels, first, second, groups}); }
};

constexpr NormSize kNormSizes[] = {
    {3, 16, 32, 0, 8},   // groups of 4: a pack spans two
    {2, 35, 32, 16, 4},  // groups of 12, one across the join
    {2, 9, 64, 0, 2},    // a group spans four packs
    {2, 150, 16, 8, 3},  // more pixels than a block is deep
    {3, 7, 8, 0, 8},     // a group is one channel
    {3, 1, 16, 0, 2},    // one pixel
    {2, 70, 5, 4, 3},    // no whole packs
    {2, 6, 8, 4, 2},     // whole packs in the first source only
};

// 0 or 1/(1 − rate) for each element: with γ = 0 and β = 1, only the mask is left.
std::vector<float> dropout_factors(const Shape& shape, float rate, const Randomness& randomness) {
  const Tensor zeros = Tensor::zeros({shape.back()});
  return group_norm(Tensor::zeros(shape), zeros, zeros + 1, 1, kNormEpsilon,
                    {.dropout = rate, .randomness = randomness})
      .to_vector();
}

class FusedGroupNorm : public WithDevice {
 protected:
  struct Parts {
    bool shift = false, scale_and_offset = false, silu = false, dropout = false;
  };
  static constexpr Parts kAllParts = {true, true, true, true};

  // Shift, scale and offset are columns of one wider matrix, at unaligned places.
  static OpCase norm_case(const NormSize& size, Parts parts) {
    const int channels = size.channels(), scale_at = channels + 3, offset_at = 2 * channels + 3;
    const Randomness randomness = parts.dropout ? Randomness(7) : Randomness();
    naive::Array mask(size.joined());
    std::ranges::copy(dropout_factors(size.joined(), 0.25F, randomness), mask.values.begin());

    OpCase test = {size.operands()};
    const bool has_matrix = parts.shift || parts.scale_and_offset;
    test.operands.push_back(has_matrix ? weight_of({size.batch, 3 * channels + 5}, 0.5F)
                                       : Operand{});
    test.op = [=](const Tensors& t) {
      const Tensor shift = parts.shift ? t[4] : Tensor{};
      const Tensor after = parts.scale_and_offset ? t[4] : Tensor{};
      return group_norm(
          {t[0], t[1]}, t[2], t[3], size.groups, kNormEpsilon,
          {{shift, 1}, {after, scale_at}, {after, offset_at}, parts.silu, 0.25F, randomness});
    };
    test.reference = [=](const Arrays& a) {
      naive::Array y = naive::join(a[0], a[1]);
      if (parts.shift) y = naive::per_image(y, a[4], 1, std::plus{});
      y = naive::group_norm(y, a[2], a[3], size.groups, kNormEpsilon);
      if (parts.scale_and_offset) {
        y = naive::per_image(y, a[4], scale_at, [](double z, double s) { return z * (1 + s); });
        y = naive::per_image(y, a[4], offset_at, std::plus{});
      }
      return naive::multiply(parts.silu ? naive::map(y, naive::silu) : y, mask);
    };
    return test;
  }

  // Each source comes from a layer with a bias, and also reaches the result by `forks` other
  // paths. The backward kernel absorbs those gradients, and its sums give the biases' gradients.
  static OpCase fork_case(const NormSize& size, int forks) {
    OpCase test = {size.operands()};
    for (const int width : {size.first, size.second}) {
      test.operands.push_back(weight_of({width, width}, 0.3F));
      test.operands.push_back(weight_of({width}));
    }
    for (int i = 0; i < forks; ++i) {
      test.operands.push_back(weight_of({size.channels(), size.channels()}, 0.2F));
    }
    test.op = [=](const Tensors& t) {
      const Joined x = {linear(t[0], t[4], t[5]), linear(t[1], t[6], t[7])};
      Tensor y = group_norm(x, t[2], t[3], size.groups, kNormEpsilon);
      for (int i = 0; i < forks; ++i) y = linear(x, t[8 + i], {}, y);
      return y;
    };
    test.reference = [=](const Arrays& a) {
      const naive::Array x =
          naive::join(naive::linear(a[0], a[4], a[5]), naive::linear(a[1], a[6], a[7]));
      naive::Array y = naive::group_norm(x, a[2], a[3], size.groups, kNormEpsilon);
      for (int i = 0; i < forks; ++i) y = naive::add(y, naive::linear(x, a[8 + i]));
      return y;
    };
    test.bf16_tolerance = 2e-2;  // up to ten roundings in a row
    return test;
  }

  void shrink_shared_memory() const {
    device->tuning.for_gpu = true;
    device->shared_memory_bytes = 2 << 10;
  }
  int chunks_of(const NormSize& s, DType type, bool backward) const {
    const kernels::GroupNormShape shape = {s.batch,  s.pixels, s.channels(),
                                           s.groups, s.first,  type};
    return kernels::group_norm_chunks(*device, shape, backward);
  }
};

TEST_P(FusedGroupNorm, AloneAndWithEverything) {
  for (const NormSize& size : kNormSizes) {
    SCOPED_TRACE(size.name());
    expect_matches_float64(norm_case(size, {}));
    expect_matches_float64(norm_case(size, kAllParts));
  }
}

TEST_P(FusedGroupNorm, EachPartByItself) {
  for (const Parts& parts : {Parts{.shift = true}, Parts{.scale_and_offset = true},
                             Parts{.silu = true}, Parts{.dropout = true}}) {
    expect_matches_float64(norm_case(kNormSizes[1], parts));
  }
}

TEST_P(FusedGroupNorm, SlabsWidenForLargeBatches) {
  device->multiprocessors = 2;
  expect_matches_float64(norm_case({4, 5, 64, 32, 24}, kAllParts));
  expect_matches_float64(norm_case({16, 3, 64, 32, 8}, kAllParts));
}

TEST_P(FusedGroupNorm, OnlySomeOperandsNeedGradients) {
  for (int frozen = 0; frozen < 5; ++frozen) {
    OpCase test = norm_case({2, 5, 16, 8, 2}, kAllParts);
    test.operands[frozen].needs_grad = false;
    expect_matches_float64(test);
  }
}

TEST_P(FusedGroupNorm, AbsorbsPendingGradientsAndSumsThemForTheBias) {
  for (const NormSize& size : {NormSize{2, 10, 16, 8, 2}, NormSize{2, 6, 5, 4, 3}}) {
    for (int forks = 0; forks <= 3; ++forks) {
      SCOPED_TRACE(size.name() + " with forks: " + std::to_string(forks));
      expect_matches_float64(fork_case(size, forks));
    }
  }
}

TEST_P(FusedGroupNorm, TwoPendingGradientsCostNoLaunch) {
  for (int forks = 0; forks <= 3; ++forks) {
    const Tensor leaf = Tensor::zeros({2, 4, 8}).requires_grad(), gamma = Tensor::zeros({8});
    const Program program([&] {
      const Tensor x = silu(leaf);
      Tensor y = group_norm(x, gamma, gamma, 2, kNormEpsilon);
      for (int i = 0; i < forks; ++i) y = linear(x, Tensor::zeros({8, 8}), {}, y);
      y.backward(Tensor::zeros(y.shape()));
    });
    // One of them copies the leaf's gradient to its place.
    EXPECT_EQ(std::ranges::count(program.launches(), "combine", &LaunchInfo::name),
              forks < 3 ? 1 : 2);
  }
}

TEST_P(FusedGroupNorm, OneTensorAsBothSourcesAndOverlappingColumns) {
  expect_matches_float64(
      {{{{2, 5, 8}}, weight_of({16}), weight_of({16}), weight_of({2, 16})},
       [](const Tensors& t) {
         const Tensor time = silu(t[3]);
         const Tensor y = group_norm({t[0], t[0]}, t[1], t[2], 4, kNormEpsilon, {.shift = {time}});
         return group_norm(y, t[1], t[2], 2, kNormEpsilon, {.shift = {time}, .offset = {time}});
       },
       [](const Arrays& a) {
         const naive::Array time = naive::map(a[3], naive::silu);
         naive::Array y = naive::join(a[0], a[0]);
         for (const int groups : {4, 2}) {
           y = naive::per_image(y, time, 0, std::plus{});
           y = naive::group_norm(y, a[1], a[2], groups, kNormEpsilon);
         }
         return naive::per_image(y, time, 0, std::plus{});
       }});
}

TEST_P(FusedGroupNorm, ALargeMeanDoesNotCancelTheVariance) {
  OpCase test = norm_case({2, 256, 16, 0, 4}, {.shift = true, .silu = true});
  test.operands[0].mean = 1000;
  // Floats near 1000 are 6e-5 apart. From Σx² and Σx, the variance would be wrong by a tenth.
  test.f32_tolerance = 2e-4;
  test.bf16_tolerance = 0;
  expect_matches_float64(test);
  shrink_shared_memory();
  expect_matches_float64(test);
}

TEST_P(FusedGroupNorm, ImagesTooLargeForSharedMemoryAreCutIntoChunks) {
  shrink_shared_memory();
  // 70 pixels in 64 chunks leave the last chunks empty.
  for (const NormSize& size : {NormSize{2, 70, 16, 8, 2}, NormSize{1, 200, 32, 32, 16}}) {
    SCOPED_TRACE(size.name());
    ASSERT_GT(chunks_of(size, DType::bf16, false), 1);
    expect_matches_float64(norm_case(size, kAllParts));
  }
  expect_matches_float64(fork_case({2, 70, 16, 8, 2}, 2));
  // Few long chunks, in which each thread takes several pixels.
  device->multiprocessors = 1;
  expect_matches_float64(norm_case({2, 500, 16, 8, 2}, kAllParts));
}

TEST_P(FusedGroupNorm, OnlyTheBackwardPassIsCutIntoChunks) {
  const NormSize size = {2, 64, 16, 0, 4};
  shrink_shared_memory();
  device->shared_memory_bytes = 6 << 10;
  device->multiprocessors = 4;
  ASSERT_EQ(chunks_of(size, DType::f32, false), 1);
  ASSERT_GT(chunks_of(size, DType::f32, true), 1);
  expect_matches_float64(norm_case(size, kAllParts));
}

TEST_P(FusedGroupNorm, OneTensorAsGammaAndBetaGetsBothGradients) {
  const Tensor x = Tensor::randn({2, 5, 8}, 1), dy = Tensor::randn({2, 5, 8}, 2);
  const auto leaf = [] { return Tensor::randn({8}, 3).requires_grad(); };
  for (const std::string& variant : variant_names(kernels::sum_rows)) {
    SCOPED_TRACE(variant);
    device->tuning.variants["sum_rows"] = variant;
    const Tensor gamma = leaf(), beta = leaf(), both = leaf();
    group_norm(x, gamma, beta, 2, kNormEpsilon).backward(dy);
    group_norm(x, both, both, 2, kNormEpsilon).backward(dy);
    EXPECT_LT(relative_error(both.grad().to_vector(), (gamma.grad() + beta.grad()).to_vector()),
              1e-6);
  }
}

TEST_P(FusedGroupNorm, AConstantImageGivesBeta) {
  const Tensor beta = Tensor::randn({8}, 1);
  const Tensor y = group_norm(Tensor::zeros({1, 1, 8}) + 3, Tensor::randn({8}, 2), beta, 2, 1e-6F);
  EXPECT_EQ(y.to_vector(), beta.to_vector());
}

// 1/σ is 10¹⁵ here, so any rounding ahead of it would swamp the result.
TEST_P(FusedGroupNorm, AGroupOfOneValueGivesBetaAndNoGradient) {
  for (const char* variant : {"tiled", "plain"}) {
    device->tuning.variants["all"] = variant;
    const Tensor x = Tensor::randn({1, 1, 1, 8}, 1).requires_grad(),
                 shift = Tensor::randn({1, 8}, 2).requires_grad();
    const Tensor beta = Tensor::randn({8}, 3);
    const Tensor y = group_norm(x, Tensor::randn({8}, 4), beta, 8, 1e-30F, {.shift = {shift}});
    EXPECT_EQ(y.to_vector(), beta.to_vector()) << variant;
    y.backward(Tensor::randn(y.shape(), 5));
    EXPECT_EQ(x.grad().to_vector(), std::vector<float>(8)) << variant;
    EXPECT_EQ(shift.grad().to_vector(), std::vector<float>(8)) << variant;
  }
}

TEST_P(FusedGroupNorm, DropoutKeepsTheMeanAtItsRate) {
  for (const float rate : {0.1F, 0.5F}) {
    const std::vector<float> factors = dropout_factors({4, 1024, 32}, rate, Randomness(1));
    const double count = factors.size(), dropped = std::ranges::count(factors, 0.0F);
    const float kept = std::ranges::max(factors);
    EXPECT_NEAR(dropped / count, rate, 4 * std::sqrt(rate * (1 - rate) / count));
    EXPECT_NEAR(kept, 1 / (1 - rate), 2e-5);
    EXPECT_EQ(std::ranges::count(factors, kept) + dropped, count);
  }
}

TEST_P(FusedGroupNorm, DropoutDependsOnlyOnSeedStepStreamAndImage) {
  const auto mask = [](int images, const Randomness& randomness) {
    return dropout_factors({images, 16, 24}, 0.5F, randomness);
  };
  Randomness randomness(1);
  const std::vector<float> whole = mask(4, randomness);
  const std::vector<float> last_image(whole.end() - 16 * 24, whole.end());
  EXPECT_NE(mask(1, randomness), last_image);
  EXPECT_EQ(mask(1, randomness.skip_images(3)), last_image);
  randomness.set_clock(0, 2);
  EXPECT_EQ(mask(1, randomness.skip_images(1)), last_image);
  randomness.set_clock(1);
  EXPECT_NE(mask(4, randomness), whole);
  randomness.set_clock(0);
  EXPECT_NE(mask(4, Randomness(2)), whole);
  EXPECT_EQ(mask(4, randomness.take()), whole);
  EXPECT_NE(mask(4, randomness.take()), whole);
}

TEST_P(FusedGroupNorm, WholePacksTakeTheTiledKernel) {
  device->tuning.for_gpu = true;
  for (const NormSize& size : kNormSizes) {
    const Tensor gamma = Tensor::zeros({size.channels()});
    const Program program([&] {
      const Tensor second = size.second > 0 ? Tensor::zeros({1, size.second}) : Tensor{};
      group_norm({Tensor::zeros({1, size.first}), second}, gamma, gamma, size.groups, kNormEpsilon);
    });
    const bool whole_packs = size.first % 8 == 0 && size.second % 8 == 0;
    EXPECT_EQ(program.launches().at(0).variant.starts_with("tiled"), whole_packs) << size.name();
  }
}

DDPM_ON_EACH_DEVICE(FusedGroupNorm);

// Three images go to a thread each, or their chunks are shared out.
TEST(CpuGroupNorm, ThreadCountChangesNoBit) {
  const auto device = open_device({.name = "cpu"});
  const DeviceScope scope(device);
  std::vector<std::vector<float>> alone;
  for (const int threads : {1, 2, 3, 7}) {
    device->threads = threads;
    const Tensor x = Tensor::randn({3, 300, 40}, 1).requires_grad(),
                 gamma = Tensor::randn({40}, 2).requires_grad();
    const Tensor y = group_norm(x, gamma, Tensor::randn({40}, 3), 4, kNormEpsilon,
                                {.silu = true, .dropout = 0.2F, .randomness = Randomness(4)});
    y.backward(Tensor::randn(y.shape(), 5));
    const std::vector results = {y.to_vector(), x.grad().to_vector(), gamma.grad().to_vector()};
    if (alone.empty()) alone = results;
    EXPECT_TRUE(results == alone) << threads;
  }
}

TEST(GroupNormErrors, NameWhatDoesNotFit) {
  const Tensor x = Tensor::zeros({2, 3, 8}), gamma = Tensor::zeros({8});
  EXPECT_REFUSED(group_norm(x, gamma, gamma, 3, 1), "do not divide into 3 groups");
  EXPECT_REFUSED(group_norm(x, gamma, Tensor::zeros({4}), 2, 1), "expected a weight f32[8]");
  EXPECT_REFUSED(group_norm(x, gamma, {}, 2, 1), "not absent");
  EXPECT_REFUSED(group_norm(x, gamma, gamma, 2, 1, {.shift = {Tensor::zeros({2, 9}), 2}}),
                 "f32[2, 9] does not hold f32[2, 8] from column 2");
  EXPECT_REFUSED(group_norm(x, gamma, gamma, 2, 1, {.dropout = 1}), "not in [0, 1)");
}

}  // namespace
}  // namespace ddpm::test
