// Work that leaves the sampling step: that it runs at each draw, and gives the same images.
#include <gmock/gmock.h>

#include "models/model.h"
#include "models/model_source.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

class LoopInvariants : public WithDevice {
 protected:
  // Just enough pixels for a GPU to fold the upsampling.
  static constexpr ImageShape kShape = {16, 16, 1};
  static constexpr int kBatch = 32;

  static Model micro_model(bool with_labels) {
    ModelSpec spec = find_model("tiny", Job()).spec;
    spec.network.settings = R"({"block_out_channels": [8, 8], "norm_num_groups": 2,
        "layers_per_block": 1, "attention_head_dim": null,
        "down_block_types": ["DownBlock2D", "DownBlock2D"],
        "up_block_types": ["UpBlock2D", "UpBlock2D"]})";
    if (with_labels) spec.network.label_rows = 3;
    spec.fit_to_images(kShape);
    Model model(spec);
    model.parameters().initialize(1);
    return model;
  }

  static Sampler sampler_of(const Denoiser& denoiser, bool with_labels = false) {
    return {denoiser, {}, kShape, kBatch, {.kind = SamplerKind::ddim, .steps = 2}, with_labels};
  }

  // The same network, told nothing in advance, and with no memory that counts as steady.
  static Denoiser unaided(const Model& model) {
    return [=](const DenoiserInput& in) { return model.denoiser()({in.x, in.t, in.labels}); };
  }
};

TEST_P(LoopInvariants, NewWeightsShowInTheNextDraw) {
  for (const bool with_labels : {false, true}) {
    const Model model = micro_model(with_labels);
    Sampler sampler = sampler_of(model.denoiser(), with_labels);
    EXPECT_THAT(sampler.program().listing(),
                ::testing::Not(::testing::ContainsRegex("sinus|fold|pack_weights|affine")));
    const std::vector<float> first = sampler.draw();
    model.parameters().initialize(2);
    const std::vector<float> second = sampler.draw();
    EXPECT_GT(relative_error(second, first), 0.01);
    EXPECT_LT(relative_error(second, sampler_of(unaided(model), with_labels).draw()), 1e-5);
  }
}

TEST_P(LoopInvariants, PackedWeightsTakeMemoryAndGiveTheSameImages) {
  if (device->tuning.for_gpu) GTEST_SKIP() << "a GPU's plans read the weights as they are";
  const Model model = micro_model(false);
  const auto draw = [&](bool packs) {
    device->tuning.packs_weights = packs;
    Sampler sampler = sampler_of(model.denoiser());
    double bytes = 0;
    for (const LaunchInfo& launch : sampler.program().launches()) bytes += launch.bytes;
    return std::pair(sampler.draw(), bytes);
  };
  const auto [packed, packed_bytes] = draw(true);
  const auto [plain, plain_bytes] = draw(false);
  EXPECT_EQ(packed, plain);
  EXPECT_GT(packed_bytes, plain_bytes);
}

TEST_P(LoopInvariants, ADenoiserThatChangesTheTimestepsIsNotGivenTheTable) {
  const Model model = micro_model(false);
  const Tensor sevens = Tensor::from_ints(std::vector<int32_t>(kBatch, 7));
  const auto at_seven = [&](const Denoiser& inner) {
    return sampler_of([&](DenoiserInput in) {
             in.t = sevens;
             return inner(in);
           })
        .draw();
  };
  EXPECT_EQ(at_seven(model.denoiser()), at_seven(unaided(model)));
}

TEST_P(LoopInvariants, WorkOnOtherTensorsStaysInTheStep) {
  const Tensor knob = Tensor::zeros({kBatch, kShape.height, kShape.width, 1});
  Sampler sampler = sampler_of([&](const DenoiserInput&) { return 2 * knob; });
  const std::vector<float> ones(knob.count(), 1.0F), untouched = sampler.draw();
  EXPECT_GT(relative_error(sampler.draw(0, [&](int) { knob.upload(ones.data()); }), untouched),
            1e-4);
}

DDPM_ON_EACH_DEVICE(LoopInvariants);

}  // namespace
}  // namespace ddpm::test
