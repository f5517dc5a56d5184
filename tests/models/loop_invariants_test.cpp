// Work that leaves the sampling step: that it runs at each draw, and gives the same images.
#include <gmock/gmock.h>

#include "models/model.h"
#include "models/presets.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

class SteadyWork : public WithDevice {
 protected:
  // Just enough pixels for a GPU to fold the upsampling.
  static constexpr ImageShape kShape = {16, 16, 1};
  static constexpr int kBatch = 32;

  static Model micro_model(bool with_labels) {
    ModelSpec spec = find_preset("tiny")->spec;
    spec.unet.levels = {{8, false, false}, {8, false, false}};
    spec.unet.groups = 2;
    if (with_labels) spec.unet.classes = 3;
    fit_to_images(spec, kShape);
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

TEST_P(SteadyWork, NewWeightsShowInTheNextDraw) {
  for (const bool with_labels : {false, true}) {
    const Model model = micro_model(with_labels);
    Sampler sampler = sampler_of(model.denoiser(), with_labels);
    EXPECT_THAT(sampler.program().listing(),
                ::testing::Not(::testing::ContainsRegex("sinus|fold")));
    const std::vector<float> first = sampler.draw();
    model.parameters().initialize(2);
    const std::vector<float> second = sampler.draw();
    EXPECT_GT(relative_error(second, first), 0.01);
    EXPECT_LT(relative_error(second, sampler_of(unaided(model), with_labels).draw()), 1e-5);
  }
}

TEST_P(SteadyWork, ADenoiserThatChangesTheTimestepsIsNotGivenTheTable) {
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

TEST_P(SteadyWork, WorkOnOtherTensorsStaysInTheStep) {
  const Tensor knob = Tensor::zeros({kBatch, kShape.height, kShape.width, 1});
  Sampler sampler = sampler_of([&](const DenoiserInput&) { return 2 * knob; });
  const std::vector<float> ones(knob.count(), 1.0F), untouched = sampler.draw();
  EXPECT_GT(relative_error(sampler.draw(0, [&](int) { knob.upload(ones.data()); }), untouched),
            1e-4);
}

DDPM_ON_EACH_DEVICE(SteadyWork);

}  // namespace
}  // namespace ddpm::test
