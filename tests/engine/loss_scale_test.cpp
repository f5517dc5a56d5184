// The loss scale of fp16 training.
#include <gmock/gmock.h>

#include "engine/adam.h"
#include "engine/optim/step_log.h"
#include "engine/program.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

// The loss is `slope` · Σ w, with the gradient passing through f16.
struct ScaledLine {
  ScaledLine(float slope, double first_scale)
      : adam(parameters, {.loss_scale = first_scale}), step([=, this] {
          const Tensor loss = slope * sum(cast(w, DType::f16));
          first_scale > 0 ? loss.backward(adam.loss_scale()) : loss.backward();
          adam.step();
        }) {}

  Parameters parameters;
  Tensor w = parameters.add("w", {8}, {});
  Adam adam;
  Program step;
};

using LossScale = WithDevice;

TEST_P(LossScale, SavesAGradientThatF16WouldLose) {
  ScaledLine bare(0x1p-30F, 0), scaled(0x1p-30F, 1024);
  bare.step.run();
  scaled.step.run();
  EXPECT_EQ(bare.adam.gradient_norm(), 0);
  EXPECT_FLOAT_EQ(scaled.adam.gradient_norm(), 0x1p-30F * std::sqrt(8.0F));
  EXPECT_FLOAT_EQ(scaled.adam.first_moments().to_vector()[0], 0.1F * 0x1p-30F);
}

TEST_P(LossScale, HalvesUntilTheGradientFitsAndDoublesAfter500CleanSteps) {
  ScaledLine line(100, 4096);  // 100 · 512 is the last that fits
  const auto after = [&](int steps) {
    for (int i = 0; i < steps; ++i) line.step.run();
    return std::pair{line.adam.loss_scale().item(), line.adam.updates()};
  };
  EXPECT_EQ(after(3), std::pair(512.0F, 0));
  EXPECT_THAT(line.w.to_vector(), ::testing::Each(0));
  // The simulator would take a minute over them all.
  const int skipped_over = device->is_cuda() ? 497 : 0;
  const kernels::LossScale later = {512, skipped_over};
  AdamInternals::loss_scale(line.adam).upload(&later);
  line.adam.set_updates(skipped_over);
  EXPECT_EQ(after(499 - skipped_over), std::pair(512.0F, 499));
  EXPECT_EQ(after(1), std::pair(1024.0F, 500));
  EXPECT_EQ(after(2), std::pair(512.0F, 501));
}

TEST_P(LossScale, StopsAtOne) {
  ScaledLine line(1e6, 2);
  for (int i = 0; i < 3; ++i) line.step.run();
  EXPECT_EQ(line.adam.loss_scale().item(), 1);
  EXPECT_THROW(ScaledLine(1, 0.5), Error);
}

DDPM_ON_EACH_DEVICE(LossScale);

}  // namespace
}  // namespace ddpm::test
