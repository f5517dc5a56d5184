// Attention's variants on shapes that take each path of the fused kernels.
#include "engine/ops/attention.h"

#include <gmock/gmock.h>

#include "engine/ops/merged_attention.h"
#include "engine/program/planning_device.h"
#include "engine/storage.h"
#include "tests/engine/op_check.h"

namespace ddpm::test {
namespace {

class Attention : public WithDevice {
 protected:
  static void check(int64_t batch, int64_t tokens, int heads, int64_t width) {
    SCOPED_TRACE(fmt::format("{} tokens, {} heads of {}", tokens, heads, width));
    expect_matches_float64({{{{batch, tokens, 3 * heads * width}}},
                            [&](const Tensors& t) { return attention(t[0], heads); },
                            [&](const Arrays& a) { return naive::attention(a[0], heads); }});
  }
};

TEST_P(Attention, MmaShapesOfNarrowHeadsMatchFloat64) {
  check(2, 70, 3, 8);
  check(1, 33, 2, 5);
  check(1, 64, 1, 32);
  check(2, 2, 1, 40);
}

TEST_P(Attention, MmaShapesOfWideHeadsMatchFloat64) {
  check(1, 37, 1, 100);
  check(1, 35, 1, 256);
  check(1, 9, 2, 136);
}

TEST_P(Attention, MmaTakesScoresWhoseExponentialOverflowsAtAnyStep) {
  // The first query's score is 1600 for one key, in the second step, and −1600 for the others.
  constexpr int kTokens = 70, kWinner = 40;
  std::vector<float> values;
  for (int i = 0; i < kTokens; ++i) {
    values.insert(values.end(), {40, i == kWinner ? 40.0F : -40.0F, static_cast<float>(i)});
  }
  device->tuning.variants["attention"] = device->is_cuda() ? "mma" : "direct";
  const Tensor qkv = Tensor::from(values, {1, kTokens, 3}).requires_grad();
  const Tensor y = attention(cast(qkv, DType::f16), 1);
  EXPECT_THAT(y.to_vector(), ::testing::Each(kWinner));
  sum(y).backward();
  std::vector<float> expected(values.size());
  expected[3 * kWinner + 2] = kTokens;
  EXPECT_LT(relative_error(qkv.grad().to_vector(), expected), 1e-3);
}

TEST_P(Attention, MergedProjectionsAndTheirGradientsMatchTheFourInFloat64) {
  // The second has a head narrower than its channels.
  for (const auto& [channels, width] : {std::pair<int64_t, int64_t>{40, 40}, {13, 8}}) {
    const auto weight = [](const Shape& shape) { return weight_of(shape, 0.2F); };
    const Shape tokens = {2, 19, channels};
    expect_matches_float64(
        {{{tokens},
          weight({3 * width, channels}),
          weight({3 * width}),
          weight({channels, width}),
          weight({channels}),
          {tokens}},
         [](const Tensors& t) {
           return merged_attention(
               t[0], merge_projections({{t[1], t[2], t[3], t[4]}}, t[0].type())[0], t[5]);
         },
         [](const Arrays& a) {
           return naive::add(
               naive::linear(naive::attention(naive::linear(a[0], a[1], a[2]), 1), a[3], a[4]),
               a[5]);
         }});
  }
}

// With as many heads as multiprocessors, each block takes several tiles of keys in turn. With
// fewer, blocks share them out.
TEST_P(Attention, MmaMatchesFloat64OverSeveralTilesOfKeys) {
  const std::string variant = device->is_cuda() ? "mma" : "direct";
  const size_t most_shared = device->shared_memory_bytes;
  for (const auto& [tokens, width, shares_keys, shared_bytes] :
       {std::tuple{135, 24, false, most_shared},
        {133, 56, true, most_shared},
        {70, 128, false, most_shared},
        {70, 200, false, most_shared},
        {133, 256, true, most_shared},
        {70, 256, true, lesser<size_t>(most_shared, 99 << 10)},
        {40, 7, true, most_shared}}) {
    const DType type = width % 16 == 0 && has_bf16(*device) ? DType::bf16 : DType::f16;
    const Case work =
        attention_case({1, tokens, 1, width, (shares_keys ? 1 : 3) * width, type}, Passes::both);
    device->shared_memory_bytes = shared_bytes;
    device->multiprocessors = tokens == 70 ? 2 : 1;
    for (const Row& row : measure(*device, work.narrowed_to(*work.find(variant)),
                                  {MeasureOptions::kUntimed, true, false})) {
      EXPECT_EQ(row.accuracy.kind, Accuracy::kAccurate)
          << work.shapes << ": " << row.accuracy.reason;
    }
  }
}

DDPM_ON_EACH_DEVICE(Attention);

std::string planned_attention(int64_t width, const std::map<std::string, std::string>& requests) {
  const DeviceScope scope(std::make_shared<PlanningDevice>());
  current_device()->tuning.variants = requests;
  return Program([&] {
           sum(attention(cast(Tensor::zeros({2, 64, 3 * width}).requires_grad(), DType::bf16), 1))
               .backward();
         })
      .listing();
}

TEST(AttentionPair, ARequestForEitherPassSettlesBoth) {
  using ::testing::HasSubstr;
  EXPECT_THAT(planned_attention(256, {}),
              ::testing::AllOf(HasSubstr("attention/mma"), HasSubstr("attention_backward/mma")));
  for (const char* name : {"attention", "attention_backward", "all", "softmax"}) {
    EXPECT_THAT(planned_attention(256, {{name, "plain"}}),
                ::testing::AllOf(HasSubstr("softmax/"), HasSubstr("softmax_backward/")));
  }
  EXPECT_THAT(planned_attention(512, {}), HasSubstr("softmax/"));
  EXPECT_THROW(planned_attention(64, {{"attention", "mma"}, {"attention_backward", "plain"}}),
               Error);
}

}  // namespace
}  // namespace ddpm::test
