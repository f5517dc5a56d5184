// What all sources share: resizing, the held-out part and fingerprints.
#include <numeric>
#include <random>

#include "engine/data/fit.h"
#include "tests/data/fixture.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;

TEST(FitImage, MatchesPillowsBicubic) {
  // Image.fromarray(np.float32([row] * 8)).resize((n, n), Image.BICUBIC), any row of it.
  const std::vector<float> row = {0, 0.5, -0.5, 0.25, 0, -0.25, 0.75, 0};
  std::vector<float> image;
  for (int y = 0; y < 8; ++y) image.insert(image.end(), row.begin(), row.end());
  for (const std::vector<float>& expected :
       std::vector<std::vector<float>>{{0.089817, -0.028652, 0.238981},
                                       {-0.021635, 0.430926, -0.015625, -0.372125, 0.265500,
                                        0.029500, -0.266875, 0.281250, 0.610761, -0.032452}}) {
    const int size = static_cast<int>(expected.size());
    std::vector<float> fitted = fit_image({8, 8, 1}, image, {size, size, 1});
    fitted.resize(size);
    EXPECT_THAT(fitted, testing::Pointwise(testing::FloatNear(1e-5), expected));
  }
}

TEST(FitImage, KeepsTheCentreOfARampAtAnyTwoSizes) {
  std::mt19937 random(3);
  const auto side = [&] { return 8 + static_cast<int>(random() % 40); };
  for (int trial = 0; trial < 50; ++trial) {
    const ImageShape from{side(), side(), 2}, to{side() | 1, side() | 1, 2};
    std::vector<float> ramps;  // each pixel holds its own offset from the centre
    for (int i = 0; i < from.height * from.width; ++i) {
      const int y = i / from.width, x = i % from.width;
      ramps.push_back((y - (from.height - 1) / 2.0F) / 100);
      ramps.push_back((x - (from.width - 1) / 2.0F) / 100);
    }
    const double step = std::min(1.0 * from.height / to.height, 1.0 * from.width / to.width);
    if (step == 1) continue;
    const std::vector<float> fitted = fit_image(from, ramps, to);
    const float* below_centre = &fitted[((to.height / 2 + 1) * to.width + to.width / 2) * 2];
    EXPECT_NEAR(below_centre[0] * 100, step, 0.03 * step);
    EXPECT_NEAR(below_centre[1], 0, 1e-6);
  }
}

TEST(FitImage, CropsWithoutBlurAndConvertsChannels) {
  EXPECT_THAT(fit_image({1, 5, 1}, {0, 0.25, -1, 1, 0}, {1, 2, 3}),
              ElementsAre(0.25, 0.25, 0.25, -1, -1, -1));
  EXPECT_THAT(fit_image({1, 2, 3}, {1, 0, 0, 0, 0, 1}, {1, 2, 1}), ElementsAre(0.299F, 0.114F));
}

TEST(DatasetHandle, SelectsAndFingerprintsPixelsLabelsAndOrder) {
  const auto make = [](std::vector<std::byte> pixels, std::vector<int32_t> labels) {
    Dataset data({1, 1, 1}, DType::u8, std::move(pixels));
    data.labels = std::move(labels);
    return data;
  };
  constexpr std::byte black{0}, white{255};
  const Dataset data = make({black, white, white}, {0, 1, 2});
  EXPECT_THAT(data.select({2, 0}).floats(0, 2), ElementsAre(1, -1));
  EXPECT_THAT(data.head(9).labels, ElementsAre(0, 1, 2));
  EXPECT_REFUSED(data.floats(2, 2), "the data has 3");
  const std::string print = data.head(2).fingerprint();
  EXPECT_EQ(print, make({black, white}, {0, 1}).fingerprint());
  EXPECT_NE(print, make({white, black}, {0, 1}).fingerprint());
  EXPECT_NE(print, make({black, white}, {1, 0}).fingerprint());
}

class LoadedData : public DataTest {
 protected:
  // Image i is one pixel of value i.
  Data load_counting(int count, const std::vector<int>& labels) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 0);
    const std::string size = "(" + std::to_string(count);
    return load("x.npz",
                zip_file({{"x.npy", npy_file("<u2", size + ", 1, 1)", packed<uint16_t>(values))},
                          {"y.npy", npy_file("<i4", size + ",)", packed<int32_t>(labels))}}));
  }
};

TEST_F(LoadedData, SizeAndChannelsApplyToArrays) {
  put("x", idx_file({1, 28, 28}, std::string(784, 77)));
  request.height = 24, request.width = 40, request.channels = 3;
  EXPECT_EQ(levels(load("x").all), std::vector(24 * 40 * 3, 77));
  request.channels = 2;
  EXPECT_REFUSED(load("x"), "`channels`");
  request.height = request.width = 1 << 30;
  EXPECT_REFUSED(load("x"), "smaller `size`");
}

TEST_F(LoadedData, TheHeldOutPartIsSpreadOverClassesAndNeverTrainedOn) {
  std::vector<int> labels(200);
  for (int i = 0; i < 200; ++i) labels[i] = i % 5;  // a plain stride of 20 would find one class
  const Data data = load_counting(200, labels);
  const Dataset test = data.test.value_or(Dataset());
  EXPECT_THAT(test.labels, testing::UnorderedElementsAre(0, 0, 1, 1, 2, 2, 3, 3, 4, 4));
  std::vector<int> both = levels(data.train, 65535);
  for (const int image : levels(test, 65535)) both.push_back(image);
  std::sort(both.begin(), both.end());
  EXPECT_EQ(both, levels(data.all, 65535));

  EXPECT_FALSE(load_counting(99, std::vector(99, 0)).test);
  std::iota(labels.begin(), labels.end(), 0);
  EXPECT_EQ(load_counting(200, labels).train.count(), 200) << "a class keeps its only image";
}

}  // namespace
}  // namespace ddpm::test
