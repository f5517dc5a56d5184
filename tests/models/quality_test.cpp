// DINOv2's features and the distances in them. tests/peer/make_recipe_goldens.py has the network.
#include <numeric>

#include "models/data/subsets.h"
#include "models/quality/features.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using Dinov2Features = WithDevice;

TEST_P(Dinov2Features, AreThoseOfTransformersAfterPillow) {
  const std::string file = read_file(golden_path("dinov2/real.npy"));
  constexpr ImageShape kShape = {5, 4, 3};
  const auto bytes = std::as_bytes(std::span(file)).last(270 * kShape.values());
  const Dataset images(kShape, DType::u8, std::vector(bytes.begin(), bytes.end()));
  const Dinov2Folder folder(golden_path("dinov2"), nullptr);
  FeatureTaker taker(folder.config(), 2);
  taker.load(folder);
  const Features features = taker.of(images.head(3), *single_process(), [](int64_t, int64_t) {});
  const std::vector<double> expected =
      read_json(golden_path("dinov2/expected.json")).at("first_features");
  EXPECT_LT(relative_error(features.values, expected), 1e-5);
}

DDPM_ON_EACH_DEVICE(Dinov2Features);

TEST(Distances, OfAScaledAndShiftedSetHaveAClosedForm) {
  for (const int count : {7, 300, 1100}) {  // singular; over one tile; over one subset
    const Features real = {10, random_values(size_t{10} * count, count)};
    Features moved = real;
    for (float& value : moved.values) value = 3 * value + 1;
    double expected = 0;
    for (int c = 0; c < 10; ++c) {
      double mean = 0, squares = 0;
      for (int i = 0; i < count; ++i) mean += double{real.values[10 * i + c]} / count;
      for (int i = 0; i < count; ++i) squares += std::pow(real.values[10 * i + c] - mean, 2);
      expected += std::pow(2 * mean + 1, 2) + 4 * squares / (count - 1);
    }
    EXPECT_NEAR(frechet_distance(real, moved, 2) / expected, 1, 1e-6) << count;
    EXPECT_NEAR(frechet_distance(real, real, 2), 0, 1e-5) << count;
    EXPECT_EQ(share_inside(real, real, 2), 1) << count;
  }
}

TEST(Distances, TheKernelsSubsetsEstimateItsExpectation) {
  // For x ~ N(0, 1) and y ~ N(1, 1), E(ab + 1)³ is 4 within x, 32 within y and 7 across.
  const Features real = {1, random_values(200'000, 1)};
  Features drawn = {1, random_values(150'000, 2)};
  for (float& value : drawn.values) value += 1;
  EXPECT_NEAR(kernel_distance(real, drawn, 0, 2), 4 + 32 - 2 * 7, 1.5);
}

TEST(Distances, PrecisionAndRecallTakeTenThousandRandomPointsASide) {
  Features real = {1}, drawn = {1};
  for (int i = 0; i < 30'000; ++i) real.values.push_back(static_cast<float>(i));
  for (int i = 0; i < 100; ++i) drawn.values.push_back(i % 2 == 0 ? 29'000.5F : 40'000);
  const PrecisionAndRecall result = precision_and_recall(real, drawn, 0, 2);
  EXPECT_EQ(result.real_count, 10'000);
  EXPECT_EQ(result.drawn_count, 100);
  EXPECT_EQ(result.precision, 0.5);
}

TEST(ComparedSets, ARandomPartIsFairWhateverTheOrder) {
  Dataset images({1, 1, 1}, DType::u8, std::vector<std::byte>(2000));
  for (const int run : {1, 2, 1000}) {
    images.labels.clear();
    for (int i = 0; i < 2000; ++i) images.labels.push_back(i / run % 2);
    for (int seed = 0; seed < 10; ++seed)
      EXPECT_NEAR(label_counts(pick_images(images, 1000, "random", seed, Job()), 2)[0], 500,
                  45);  // four deviations
  }
  EXPECT_NE(pick_images(images, 1000, "random", 0, Job()).labels,
            pick_images(images, 1000, "random", 1, Job()).labels);
}

TEST(ComparedSets, LabelsComeInTheSharesAskedFor) {
  EXPECT_EQ(labels_in_shares({0, 3, 0, 1}, 4), (std::vector{1, 1, 1, 3}));
  const std::vector<int32_t> labels = labels_in_shares({190, 10}, 1000);
  EXPECT_EQ(std::accumulate(labels.begin(), labels.end(), 0), 50);
}

}  // namespace
}  // namespace ddpm::test
