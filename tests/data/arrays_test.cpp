// IDX, CIFAR, .npy and .npz.
#include <random>

#include "tests/data/fixture.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using IdxData = DataTest;
using CifarData = DataTest;
using NumpyData = DataTest;

TEST_F(IdxData, AFolderGivesSplitsAndLabelsGzippedOrNot) {
  put("train-images-idx3-ubyte.gz", gzipped(idx_file({2, 1, 2}, "\1\2\3\4")));
  put("train-labels-idx1-ubyte", idx_file({2}, "\2\1"));
  put("t10k-images.idx3-ubyte", idx_file({1, 1, 2}, "\5\xff"));
  put("t10k-images.idx3-ubyte.gz", "left over from the download");
  put("t10k-labels-idx1-ubyte.gz", gzipped(idx_file({1}, "\2")));
  const Data data = load();
  EXPECT_EQ(data.all.shape, (ImageShape{1, 2, 1}));
  EXPECT_THAT(levels(data.all), ElementsAre(1, 2, 3, 4, 5, 255));
  EXPECT_THAT(data.train.labels, ElementsAre(2, 1));
  EXPECT_THAT(data.train.class_names, ElementsAre("0", "1", "2"));
  EXPECT_THAT(levels(data.test.value_or(Dataset())), ElementsAre(5, 255));
  EXPECT_THAT(load("train-images-idx3-ubyte.gz").all.labels, ElementsAre(2, 1));
}

TEST_F(IdxData, FloatsAreBigEndian) {
  const Data data = load("x", idx_file({1, 1, 2}, packed<float>({-1, 0.3F}, true), 0x0d));
  EXPECT_THAT(data.all.floats(0, 1), ElementsAre(-1, 0.3F));
}

TEST_F(IdxData, WrongSizesAreGivenAsExpectedAndActual) {
  EXPECT_REFUSED(load("x", idx_file({2, 1, 2}, "abc")),
                 "needs 20 bytes with the header, but there are 19");
  EXPECT_REFUSED(load("x", gzipped(idx_file({2, 1, 2}, "abc"))), "but there are 19");
  EXPECT_REFUSED(load("x", gzipped(idx_file({2, 1, 2}, "abcde"))), "but there are 21");
  EXPECT_REFUSED(load("x", gzipped(idx_file({60000, 28, 28}, ""))), "but there are at most");
  EXPECT_REFUSED(load("x", idx_file({~0U, ~0U, ~0U}, "")), "overflows");
  EXPECT_REFUSED(load("x", idx_file({2}, "ab")), "name the images instead");
  put("a-labels-idx1-ubyte", idx_file({3}, "abc"));
  EXPECT_REFUSED(load("a-images-idx3-ubyte", idx_file({2, 1, 1}, "ab")), "has 3 labels, but");
  put("b-images-idx3-ubyte", idx_file({2, 1, 1}, "ab"));
  EXPECT_REFUSED(load(), "several IDX sets");
}

TEST_F(IdxData, ADamagedGzipIsRefused) {
  std::string bytes = gzipped(idx_file({1, 40, 40}, std::string(1600, 'a')));
  EXPECT_REFUSED(load("x.gz", bytes.substr(0, bytes.size() - 4)), "cut short gzip");
  bytes[bytes.size() - 8] ^= 1;
  EXPECT_REFUSED(load("x.gz", bytes), "damaged gzip");
}

TEST_F(IdxData, OtherFilesAreNamedForWhatTheyAre) {
  EXPECT_REFUSED(load("missing"), "missing: No such file");
  EXPECT_REFUSED(load("a.csv", "label,pixel0"), "`data` takes");
  EXPECT_REFUSED(load("a.tgz", gzipped(std::string(257, 'x') + "ustar")), "is an archive");
  EXPECT_REFUSED(load("a.npy", "version https://git-lfs.github.com/spec/v1"), "Git LFS");
}

// Red, green and blue planes, with the second pixel's red set apart.
std::string cifar_record(const std::string& labels) {
  return labels + "\1\7" + std::string(1022, 1) + std::string(1024, 2) + std::string(1024, 3);
}

TEST_F(CifarData, TenHasPlanesSplitsAndNames) {
  put("data_batch_2.bin", cifar_record("\3"));
  put("data_batch_1.bin", cifar_record("\1") + cifar_record("\2"));
  put("test_batch.bin", cifar_record("\x09"));
  put("batches.meta.txt",
      "\xef\xbb\xbf"
      "a\r\nb\r\nc\nd\ne\nf\ng\nh\ni\nbig truck \n\n");
  const Data data = load();
  EXPECT_THAT(data.all.labels, ElementsAre(1, 2, 3, 9));
  EXPECT_EQ(data.train.count(), 3);
  EXPECT_THAT(data.all.class_names,
              ElementsAre("a", "b", "c", "d", "e", "f", "g", "h", "i", "big truck"));
  const std::vector<int> values = levels(data.all);
  EXPECT_THAT(std::vector(values.begin(), values.begin() + 6), ElementsAre(1, 2, 3, 7, 2, 3));
  EXPECT_THAT(notices, HasSubstr("only 2 of CIFAR-10's 5"));
}

TEST_F(CifarData, HundredUsesTheFineLabel) {
  put("train.bin", cifar_record("\4\x63"));
  const Data data = load();
  EXPECT_THAT(data.all.labels, ElementsAre(99));
  EXPECT_EQ(data.all.class_names.size(), 100);
  EXPECT_EQ(load("renamed.bin", cifar_record("\4\x63")).all.fingerprint(), data.all.fingerprint());
}

TEST_F(CifarData, WrongLengthsLabelsAndPicklesAreRefused) {
  EXPECT_REFUSED(load("a/data_batch_1.bin", cifar_record("\1") + "x"),
                 "3074 bytes, but CIFAR-10 records take 3073");
  EXPECT_REFUSED(load("a/data_batch_1.bin", cifar_record("\x0a")), "record 0 has the label 10");
  EXPECT_REFUSED(load("b/data_batch_1", "\x80\x02}q"), "binary version");
  EXPECT_REFUSED(load("b"), "binary version");
}

TEST_F(NumpyData, EveryTypeLayoutAndOrderGivesTheSameImages) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 24; ++trial) {
    const int n = 1 + random() % 3, h = 5 + random() % 3, w = 5 + random() % 3,
              c = 1 + random() % 4;
    const bool planar = trial % 2 != 0, fortran = trial / 2 % 2 != 0;
    const std::vector<int> axes = planar ? std::vector{n, c, h, w} : std::vector{n, h, w, c};
    std::vector<int> expected(n * h * w * c), stored(expected.size());
    for (int i = 0; i < std::ssize(expected); ++i) {
      const int image = i / c / w / h, y = i / c / w % h, x = i / c % w, channel = i % c;
      const std::vector<int> at =
          planar ? std::vector{image, channel, y, x} : std::vector{image, y, x, channel};
      int place = 0;
      for (int k = 0; k < 4; ++k)
        place = place * axes[fortran ? 3 - k : k] + at[fortran ? 3 - k : k];
      stored[place] = expected[i] = random() % 256;
    }
    const auto scaled = [&](double scale, double offset) {
      std::vector<double> values(stored.begin(), stored.end());
      for (double& value : values) value = value * scale + offset;
      return values;
    };
    const std::pair<std::string, std::string> types[] = {
        {"|u1", packed<uint8_t>(stored)},     {">u2", packed<uint16_t>(scaled(257, 0), true)},
        {"<i8", packed<int64_t>(stored)},     {"<f4", packed<float>(scaled(1 / 255.0, 0))},
        {">f4", packed<float>(stored, true)}, {"<f8", packed<double>(scaled(1 / 127.5, -1))}};
    const auto& [descr, bytes] = types[trial / 4];
    std::string shape = "(";
    for (const int size : axes) shape += std::to_string(size) + ",";
    SCOPED_TRACE(descr + shape);
    const Data data = load("x.npy", npy_file(descr, shape + ")", bytes, fortran));
    EXPECT_EQ(data.all.shape, (ImageShape{h, w, c}));
    EXPECT_EQ(levels(data.all), expected);
  }
}

TEST_F(NumpyData, FortranOrderHoldsAcrossBatches) {
  constexpr int count = 70000;
  std::vector<int> stored(2 * count), expected(2 * count);
  for (int i = 0; i < 2 * count; ++i) stored[i % 2 * count + i / 2] = expected[i] = i % 251;
  const Data data = load("x.npy", npy_file("|u1", "(70000, 1, 2)", packed<uint8_t>(stored), true));
  EXPECT_TRUE(levels(data.all) == expected);
}

TEST_F(NumpyData, DeepValuesKeepTheirPrecision) {
  const Data wide = load("x.npy", npy_file("<u2", "(1, 1, 2)", packed<uint16_t>({1, 65535})));
  EXPECT_EQ(wide.all.type, DType::u16);
  EXPECT_THAT(levels(wide.all, 65535), ElementsAre(1, 65535));
  EXPECT_EQ(wide.all.floats(0, 1)[1], 1);
  const Data half = load("x.npy", npy_file("<f2", "(1, 1, 2)", packed<uint16_t>({0xbc00, 0x0001})));
  EXPECT_THAT(half.all.floats(0, 1), ElementsAre(-1, 0x1p-24));
}

TEST_F(NumpyData, AnAmbiguousLayoutIsNamedAndAFlagSettlesIt) {
  EXPECT_REFUSED(load("one.npy", npy_file("|u1", "(8, 8, 3)", std::string(192, 'a'))),
                 "one colour image");
  EXPECT_REFUSED(load("x.npy", npy_file("|u1", "(1, 2, 1, 3)", "abcdef")), "`layout = nhwc`");
  request.layout = "nchw";
  EXPECT_THAT(levels(load("x.npy").all), ElementsAre('a', 'd', 'b', 'e', 'c', 'f'));
  request.layout = "nhwc";
  EXPECT_EQ(load("x.npy").all.shape, (ImageShape{2, 1, 3}));
}

TEST_F(NumpyData, AnAmbiguousRangeIsNamedAndAFlagSettlesIt) {
  const auto pair = [](float a, float b) {
    return npy_file("<f4", "(1, 1, 2)", packed<float>({a, b}));
  };
  EXPECT_THAT(load("x.npy", pair(0, 0.75)).all.floats(0, 1), ElementsAre(-1, 0.5));
  EXPECT_THAT(notices, HasSubstr("0 is black and 1 white"));
  EXPECT_REFUSED(load("x.npy", pair(0.25, 0.5)), "`range = 0,1`");
  EXPECT_REFUSED(load("x.npy", pair(-0.0625, 1)), "`range = -1,1`");
  EXPECT_REFUSED(load("x.npy", pair(0, 16)), "`range = 0,255`");
  EXPECT_REFUSED(load("x.npy", pair(-2, 3)), "from -2 to 3");
  request.option_prefix = "samples_";
  EXPECT_REFUSED(load("x.npy"), "`samples_range = 0,1`");
  request.range = "-4,2";
  EXPECT_THAT(levels(load("x.npy").all, 6), ElementsAre(2, 6));
  EXPECT_THAT(notices, HasSubstr("clamped"));
  for (const char* bad : {"1", "1,0", "0,x", "0,inf", "0,1,2"}) {
    request.range = bad;
    EXPECT_REFUSED(load("x.npy"), "LOW,HIGH") << bad;
  }
}

TEST_F(NumpyData, BadArraysAreRefused) {
  EXPECT_REFUSED(load("x.npy", npy_file("<f4", "(2, 1, 1)", packed<float>({0, NAN}))),
                 "image 1 holds NaN");
  EXPECT_REFUSED(load("x.npy", npy_file("|O", "(2,)", "pickle")), "Python objects");
  EXPECT_REFUSED(load("x.npy", npy_file("<c8", "(1, 1, 1)", "12345678")), "'<c8'");
  EXPECT_REFUSED(load("x.npy", npy_file("|u1", "(2, 2)", "abcd")), "reshape it");
  EXPECT_REFUSED(load("x.npy", npy_file("|u1", "(0, 8, 8)", "")), "no images");
  EXPECT_REFUSED(load("x.npy", npy_file("|u1", "(9, 8, 8)", "abc")), "wrong length");
  EXPECT_REFUSED(load("x.npy", npy_file("|u1", "(99999999999999999999,)", "")), "overflow");
  EXPECT_REFUSED(load("x.npy", "\x93NUMPY\2\1\xff\xff\xff\xff"), "the limit is 65535");
}

TEST_F(NumpyData, AnArchiveGivesLabelsAndSplitsByTheirUsualNames) {
  const std::string images = npy_file("|u1", "(2, 1, 1)", "ab");
  const std::string labels = npy_file("<i8", "(2,)", packed<int64_t>({1, 0}));
  EXPECT_THAT(load("x.npz", zip_file({{"arr_0.npy", images}, {"arr_1.npy", labels}})).all.labels,
              ElementsAre(1, 0));
  EXPECT_THAT(load("x.npz", zip_file({{"labels.npy", labels}, {"faces.npy", images}})).all.labels,
              ElementsAre(1, 0));
  const Data keras = load("x.npz", zip_file({{"x_test.npy", npy_file("|u1", "(1, 1, 1)", "c")},
                                             {"y_test.npy", npy_file("|u1", "(1, 1)", "\1")},
                                             {"x_train.npy", images},
                                             {"y_train.npy", labels},
                                             {"mean.npy", labels}}));
  EXPECT_THAT(levels(keras.all), ElementsAre('a', 'b', 'c'));
  EXPECT_THAT(keras.train.labels, ElementsAre(1, 0));
  EXPECT_THAT(notices, HasSubstr("not used: mean"));

  EXPECT_REFUSED(load("x.npz", zip_file({{"a.npy", images}, {"b.npy", images}})), "[a, b]");
  EXPECT_REFUSED(
      load("x.npz", zip_file({{"x.npy", images}, {"y.npy", npy_file("|i1", "(2,)", "\1\xff")}})),
      "label 1 is -1");
  std::string zip = zip_file({{"arr_0.npy", images}});
  EXPECT_REFUSED(load("x.npz", zip.substr(0, zip.size() - 30)), "cut short");
  for (const size_t checksum : {zip.find("PK\1\2") + 16, zip.find("PK\3\4") + 14}) {
    zip[checksum] ^= 1;
    EXPECT_REFUSED(load("x.npz", zip), "CRC");
  }
}

TEST_F(NumpyData, ArraysInMemoryAreReadAsAnArchiveOfThemIs) {
  struct Array {
    std::string dtype;
    std::vector<int64_t> shape;
    std::string bytes;

    GivenArray given() const { return {dtype, shape, std::as_bytes(std::span(bytes))}; }
    std::string file() const {
      std::string sizes = "(";
      for (const int64_t size : shape) sizes += std::to_string(size) + ",";
      return npy_file(dtype, sizes + ")", bytes);
    }
  };
  const auto outcome = [&] {
    try {
      const Dataset all = load("x.npz").all;
      return all.fingerprint() + testing::PrintToString(all.class_names) + notices;
    } catch (const Error& error) {
      return std::string(error.what());
    }
  };
  const Array grey = {"|u1", {2, 1, 1}, "ab"};
  const std::tuple<Array, std::optional<Array>, std::string> cases[] = {
      {grey, Array{"<i8", {2}, packed<int64_t>({1, 0})}, R"({ "0", "1" })"},
      {{"|u1", {1, 3, 5, 1}, "abcdefghijklmno"}, std::nullopt, "is ambiguous"},
      {{"|u1", {1, 3, 1, 5}, "abcdefghijklmno"}, std::nullopt, "{}"},
      {{">f4", {1, 1, 2}, packed<float>({-1, 0.3F}, true)}, std::nullopt, "-1 is black"},
      {{"<f4", {1, 1, 2}, packed<float>({0.25, 0.5})}, std::nullopt, "the range of"},
      {{"<c8", {1, 1, 1}, "12345678"}, std::nullopt, "'<c8'"},
      {grey, Array{"|u1", {3}, "abc"}, "has 3 labels"},
      {grey, Array{"|u1", {2, 2}, "abcd"}, "labels are not used"}};
  for (const auto& [images, labels, expected] : cases) {
    std::vector<std::pair<std::string, std::string>> members = {{"images.npy", images.file()}};
    request.arrays = {images.given()};
    if (labels) {
      members.emplace_back("labels.npy", labels->file());
      request.arrays->labels = labels->given();
    }
    const std::string from_memory = outcome();
    EXPECT_THAT(from_memory, HasSubstr(expected));
    EXPECT_TRUE(std::filesystem::is_empty(cache.path()));
    request.arrays.reset();
    put("x.npz", zip_file(members));
    EXPECT_EQ(from_memory, outcome());
    std::filesystem::remove(folder / "x.npz");
    std::filesystem::remove_all(cache / "data");
  }
  request.arrays = {grey.given()};
  request.arrays->images.shape = {3, 1, 1};
  EXPECT_REFUSED(load("x.npz"), "wrong length");
}

TEST_F(NumpyData, TheTrainingSplitSetsTheClassesAndAnyUsualNameIsTheTestSplit) {
  const std::string file = zip_file({{"train_images.npy", npy_file("|u1", "(2, 1, 1)", "ab")},
                                     {"train_labels.npy", npy_file("|u1", "(2,)", "\1\1")},
                                     {"val_images.npy", npy_file("|u1", "(2, 1, 1)", "cd")},
                                     {"val_labels.npy", npy_file("|u1", "(2,)", "\2\1")}});
  const Data data = load("x.npz", file);
  EXPECT_THAT(data.all.class_names, ElementsAre("0", "1"));
  EXPECT_THAT(levels(data.test.value()), ElementsAre('d'));
  EXPECT_THAT(notices, HasSubstr("only the test split has: 2"));
  request.rules = 1;
  EXPECT_THAT(levels(load("x.npz").all), ElementsAre('a', 'b'));
}

TEST_F(NumpyData, LabelsThatAreNoClassesAreNotUsed) {
  const Data data =
      load("x.npz", zip_file({{"images.npy", npy_file("|u1", "(2, 1, 1)", "ab")},
                              {"labels.npy", npy_file("|u1", "(2, 2)", "\1\1\1\1")}}));
  EXPECT_EQ(data.all.count(), 2);
  EXPECT_TRUE(data.all.labels.empty());
  EXPECT_THAT(notices, HasSubstr("labels are not used"));
}

TEST_F(NumpyData, DownsampledImageNetIsPlanarAndCountsFromOne) {
  const auto batch = [](const std::string& planes, const std::string& label) {
    return zip_file({{"data.npy", npy_file("|u1", "(1, 12)", planes)},
                     {"labels.npy", npy_file("|u1", "(1,)", label)},
                     {"mean.npy", npy_file("|u1", "(12,)", planes)}});
  };
  put("train_data_batch_10.npz", batch("yyyyyyyyyyyy", "\2"));
  put("train_data_batch_2.npz", batch("abcdefghijkl", "\1"));
  put("val_data.npz", batch("zzzzzzzzzzzz", "\2"));
  const Data data = load();
  EXPECT_EQ(data.all.shape, (ImageShape{2, 2, 3}));
  EXPECT_EQ(packed<char>(levels(data.train)), "aeibfjcgkdhlyyyyyyyyyyyy");
  EXPECT_EQ(packed<char>(levels(data.test.value())), "zzzzzzzzzzzz");
  EXPECT_THAT(data.all.labels, ElementsAre(0, 1, 1));
  EXPECT_THAT(data.all.class_names, ElementsAre("1", "2"));
  EXPECT_THAT(notices, HasSubstr("only 2 of ImageNet's 10"));
  EXPECT_REFUSED(load("x.npy", npy_file("|u1", "(1, 12)", "abcdefghijkl")), "reshape it");
}

}  // namespace
}  // namespace ddpm::test
