// Sums that are deferred and launched together.
#include <gmock/gmock.h>

#include "engine/ops/launches.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using DeferredSums = WithDevice;

TEST_P(DeferredSums, ShareLaunchesAndAreThereWhenNeeded) {
  std::mt19937 generator(1);
  std::vector<Tensor> inputs, outputs;
  std::vector<std::vector<double>> expected;
  for (int i = 0; i < 70; ++i) {
    const int64_t rows = i % 3 == 0 ? 1 : 1 + generator() % 90;
    const int64_t columns = (1 + generator() % 40) * (i % 2 == 0 ? 8 : 1) * (rows == 1 ? 40 : 1);
    inputs.push_back(Tensor::randn({rows, columns}, i, i % 5 == 0 ? DType::f32 : DType::f16));
    outputs.push_back(Tensor::zeros({columns}));
    const std::vector<float> values = inputs.back().to_vector();
    std::vector<double>& sums = expected.emplace_back(columns);
    for (size_t j = 0; j < values.size(); ++j) sums[j % columns] += 2.0 * values[j];
  }
  Tensor last;
  Program program([&] {
    for (const bool again : {false, true}) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        launch_column_sums(inputs[i], outputs[i].count(), 1, {outputs[i], again}, {},
                           StreamId::side);
      }
    }
    last = (1 * outputs.back()).keep();
  });
  program.run();
  EXPECT_EQ(program.launches().size(), device->tuning.for_gpu ? 4U : 141U);
  for (size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_LT(relative_error(outputs[i].to_vector(), expected[i]), 1e-6) << describe(inputs[i]);
  }
  EXPECT_EQ(last.to_vector(), outputs.back().to_vector());
}

TEST_P(DeferredSums, TwoIntoOnePlaceTakeTurns) {
  const Tensor x = Tensor::from({1, 2, 3, 4}, {2, 2}), out = Tensor::zeros({2});
  Program program([&] {
    for (const bool again : {false, true})
      launch_column_sums(x, 2, 1, {out, again}, {}, StreamId::side);
  });
  program.run();
  EXPECT_EQ(program.launches().size(), 2U);
  EXPECT_THAT(out.to_vector(), ::testing::ElementsAre(8, 12));
}

DDPM_ON_EACH_DEVICE(DeferredSums);

}  // namespace
}  // namespace ddpm::test
