// What all sources share: resizing, the held-out part, fingerprints and the cache.
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "engine/data/fit.h"
#include "engine/data/pixel_store.h"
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
  LoadedData() {
    request.on_progress = [this](int64_t done, int64_t total) { decodes += done == total ? 1 : 0; };
  }

  // Image i is one pixel of value i.
  Data load_counting(int count, const std::vector<int>& labels) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 0);
    const std::string size = "(" + std::to_string(count);
    return load("x.npz",
                zip_file({{"x.npy", npy_file("<u2", size + ", 1, 1)", packed<uint16_t>(values))},
                          {"y.npy", npy_file("<i4", size + ",)", packed<int32_t>(labels))}}));
  }

  std::filesystem::path cache_file() const {
    const std::vector<std::string> names = names_under(cache / "data");
    EXPECT_THAT(names, ElementsAre(testing::EndsWith(".images"), testing::EndsWith(".lock")));
    return cache / "data" / names.at(0);
  }

  std::atomic<int> decodes = 0;
};

TEST_F(LoadedData, SizeAndChannelsApplyToArrays) {
  put("x", idx_file({1, 28, 28}, std::string(784, 77)));
  request.height = 24, request.width = 40, request.channels = 3;
  EXPECT_EQ(levels(load("x").all), std::vector(24 * 40 * 3, 77));
  request.channels = 2;
  EXPECT_REFUSED(load("x"), "--channels");
  request.height = request.width = 1 << 30;
  EXPECT_REFUSED(load("x"), "smaller --size");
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

TEST_F(LoadedData, TheCacheIsUsedUntilTheFileChangesAndThenReplaced) {
  const Data before = load("x", idx_file({1, 1, 2}, "ab"));
  EXPECT_EQ(load("./x").all.fingerprint(), before.all.fingerprint());
  EXPECT_EQ(decodes, 1);
  const auto date = std::filesystem::last_write_time(folder / "x");
  put("x", idx_file({1, 1, 2}, "ac"));
  std::filesystem::last_write_time(folder / "x", date);
  EXPECT_THAT(levels(load("x").all), ElementsAre('a', 'c'));
  EXPECT_THAT(levels(before.all), ElementsAre('a', 'b'));
  EXPECT_TRUE(exists(cache_file()));
  EXPECT_EQ(load("moved", gzipped(idx_file({1, 1, 2}, "ab"))).all.fingerprint(),
            before.all.fingerprint());
}

TEST_F(LoadedData, SpellingOutTheShapeDecodesNothingAgain) {
  put("x", idx_file({1, 2, 4}, "abcdefgh"));
  const auto load_as = [&](ImageShape asked) {
    request.height = asked.height;
    request.width = asked.width;
    request.channels = asked.channels;
    return load("x").all.shape;
  };
  for (const ImageShape asked : {ImageShape{0, 0, 0}, {2, 4, 0}, {0, 0, 1}, {2, 4, 1}})
    EXPECT_EQ(load_as(asked), (ImageShape{2, 4, 1}));
  EXPECT_EQ(decodes, 1);
  for (const ImageShape asked : {ImageShape{2, 2, 0}, {2, 2, 1}})
    EXPECT_EQ(load_as(asked), (ImageShape{2, 2, 1}));
  EXPECT_EQ(decodes, 2);
  for (const ImageShape asked : {ImageShape{0, 0, 3}, {2, 4, 3}})
    EXPECT_EQ(load_as(asked), (ImageShape{2, 4, 3}));
  EXPECT_EQ(decodes, 3);
}

TEST_F(LoadedData, ADamagedCacheIsMadeAgain) {
  const std::string print = load_counting(2, {1, 0}).all.fingerprint();
  const std::string whole = read_file(cache_file());
  for (const size_t at : {size_t{11}, size_t{24}, whole.size() - 6}) {  // version, count, a label
    std::string damaged = whole;
    damaged[at] ^= 1;
    write_file(cache_file(), damaged);
    EXPECT_EQ(load("x.npz").all.fingerprint(), print);
  }
  write_file(cache_file(), whole.substr(0, 4097));
  EXPECT_EQ(load("x.npz").all.fingerprint(), print);
  EXPECT_EQ(decodes, 5);
}

TEST_F(LoadedData, AKillOrAFullDiskWhileDecodingLeavesNothingBehind) {
  put("x", idx_file({2, 1, 1}, "ab"));
  run_until_killed([&] {
    request.on_progress = [](int64_t, int64_t) { std::raise(SIGKILL); };
    load("x");
  });
  EXPECT_REFUSED(const FullDisk full(4097); load("x"), ".images: File too large");
  EXPECT_THAT(levels(load("x").all), ElementsAre('a', 'b'));
  EXPECT_TRUE(exists(cache_file()));
  const ScopedVariable unusable("DDPM_CACHE_DIR", (folder / "x").string());
  EXPECT_REFUSED(load("x"), "set DDPM_CACHE_DIR");
}

TEST_F(LoadedData, OfSeveralLoadersAtOnceOnlyOneDecodes) {
  put("x", idx_file({2, 1, 1}, "ab"));
  request.path = folder / "x";
  request.threads = 2;
  std::vector<std::thread> loaders(4);
  for (std::thread& loader : loaders) {
    loader =
        std::thread([&] { EXPECT_THAT(levels(load_data(request).all), ElementsAre('a', 'b')); });
  }
  for (std::thread& loader : loaders) loader.join();
  EXPECT_EQ(decodes, 1);
}

TEST_F(LoadedData, ReadingDoesNotKeepTheSetResident) {
  const auto mapped_mib = [] {
    const std::string status = read_file("/proc/self/status");
    const auto kib = [&](const std::string& key) {
      return std::stol(status.substr(status.find(key) + key.size()));
    };
    return (kib("RssFile:") + kib("RssShmem:")) / 1024;
  };
  constexpr size_t image_bytes = 1 << 20, count = 96;
  put("pixels", "");
  std::filesystem::resize_file(folder / "pixels", count * image_bytes);
  std::vector<std::byte> image(image_bytes);
  const Dataset data(
      {1024, 1024, 1}, DType::u8,
      std::make_shared<const PixelStore>(InputFile(folder / "pixels"), 0, image_bytes,
                                         std::vector(count, checksum_of(image))));
  const int64_t before = mapped_mib();
  for (size_t i = 0; i < count - 1; ++i) data.copy_images(i, 1, image.data());
  EXPECT_LT(mapped_mib() - before, 48);
}

}  // namespace
}  // namespace ddpm::test
