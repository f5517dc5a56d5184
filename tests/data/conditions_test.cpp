// Pairs, columns of numbers, and data in its own units.
#include <fmt/core.h>
#include <random>

#include "engine/data/number_columns.h"
#include "tests/data/fixture.h"

namespace ddpm::test {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;

std::string grey_png(int side, int level) {
  return png_file(side, side, std::vector(side * side, level));
}

std::string floats_npy(const std::string& shape, const std::vector<float>& values) {
  return npy_file("<f4", shape, packed<float>(values));
}

class ConditionData : public DataTest {
 protected:
  Data load_pairs(const std::string& data, const std::string& condition) {
    request.condition = std::make_shared<DataRequest>(
        DataRequest{.path = folder / condition, .range = request.range});
    return load(data);
  }

  std::vector<double> numbers_of(const std::string& metadata, const char* name = "metadata.csv") {
    for (const char* image : {"a.png", "b.png"}) put(std::string("set/") + image, grey_png(1, 0));
    put(std::string("set/") + name, metadata);
    request.columns = {"mass"};
    return load("set").all.numbers;
  }
};

#ifdef DDPM_WITH_VIPS
TEST_F(ConditionData, FilesPairByNameWhateverHoldsThemAndAreHeldOutTogether) {
  std::vector<std::pair<std::string, std::string>> members;
  for (int i = 0; i < 100; ++i) {
    put(fmt::format("large/{}/{}.png", i % 2 == 0 ? "even" : "odd", i), grey_png(4, i));
    members.emplace_back(fmt::format("small/{}.PNG", i), grey_png(2, 255 - i));
  }
  put("small.zip", zip_file(members));
  for (int pass = 0; pass < 2; ++pass) {  // the second comes from the cache
    const Data data = load_pairs("large", "small.zip");
    ASSERT_EQ(data.test->count(), 5);
    for (const Dataset& part : {data.train, *data.test}) {
      std::vector<int> expected = levels(part);
      for (int& level : expected) level = 255 - level;
      EXPECT_EQ(levels(*part.condition), expected);
    }
  }
}

TEST_F(ConditionData, NamesThatRepeatPairByTheirFoldersAndUnusedSplitsNeedNoPartner) {
  int level = 0;
  for (const char* split : {"train", "test", "val"}) {
    put(fmt::format("a/{}/1.png", split), png_file(1, 4, std::vector(4, level += 10)));
    put(fmt::format("b/inside/{}/1.bmp", split), bmp_file(std::vector(12, level + 1)));
  }
  EXPECT_THAT(levels(*load_pairs("a", "b").all.condition),
              ElementsAre(11, 11, 11, 11, 21, 21, 21, 21));
}

TEST_F(ConditionData, BothSidesGetTheSameCrop) {
  std::vector<int> wide, narrow;
  for (int i = 0; i < 16 * 32; ++i) wide.push_back(i % 32 * 8 + 4);
  for (int i = 0; i < 8 * 16; ++i) narrow.push_back(i % 16 * 16 + 8);
  put("a/x.png", png_file(16, 32, wide));
  put("b/x.png", png_file(8, 16, narrow));
  request.height = request.width = 16;
  const Dataset pair = load_pairs("a", "b").all;
  EXPECT_THAT(pair.condition->floats(0, 1), Pointwise(FloatNear(0.01F), pair.floats(0, 1)));
  put("b/x.png", grey_png(8, 0));
  EXPECT_REFUSED(load_pairs("a", "b"), "their crops would not line up");
}

TEST_F(ConditionData, AFileWithNoPartnerIsNamed) {
  for (const char* name : {"a/1.png", "a/2.png", "b/1.png"}) put(name, grey_png(1, 0));
  EXPECT_REFUSED(load_pairs("a", "b"), "2.png of");
  EXPECT_REFUSED(load_pairs("b", "a"), "2.png of");
  put("b/1.bmp", bmp_file(std::vector(12, 0)));
  EXPECT_REFUSED(load_pairs("a", "b"), "differ only in their endings");
}

TEST_F(ConditionData, NumbersAreReadAsPeopleWriteThem) {
  for (const char* text :
       {"file_name,mass\na.png,1250.5\nb.png,-0.25\n",
        "File Name;Mass \r\nb.png;-0,25\r\na.png;1250,5\r\n",
        "file_name,mass\na.png,\"1,250.50\"\nb.png, \u22122.5E-1\n",
        "Title\n\nfile_name\tlabel\tmass\na.png\tx\t+1.250,5\nb.png\ty\t-,25\n"}) {
    EXPECT_THAT(numbers_of(text), ElementsAre(1250.5, -0.25)) << text;
  }
  EXPECT_THAT(numbers_of("file_name;mass\na.png;1\u00a0250,5\nb.png;2\n"), ElementsAre(1250.5, 2));
  EXPECT_THAT(numbers_of("file_name,mass\na.png,1.250\nb.png,2\n"), ElementsAre(1.25, 2));
  for (const char* cell : {"1,250", "1.250"})
    EXPECT_REFUSED(numbers_of(fmt::format("file_name;mass\na.png;{}\nb.png;2\n", cell)),
                   "may be a decimal mark");
  put("set/metadata.csv", "file_name;mass;size\na.png;1.500;0,5\nb.png;20;1\n");
  request.columns = {"mass", "size"};
  EXPECT_THAT(load("set").all.numbers, ElementsAre(1500, 0.5, 20, 1));
  EXPECT_REFUSED(numbers_of("file_name,mass\na.png,\"1,250\"\nb.png,2\n"), "may be a decimal mark");
  for (const char* cell : {"", "n/a", "nan", "inf", "1e99", "3 kg", "--1", "1.2.3"}) {
    EXPECT_REFUSED(numbers_of(fmt::format("file_name,mass\na.png,1\nb.png,{}\n", cell)),
                   "row 3, column \"mass\"")
        << cell;
  }
  EXPECT_REFUSED(numbers_of("file_name,size\na.png,1\nb.png,2\n"), "no column \"mass\"");
  EXPECT_REFUSED(numbers_of("file_name,mass\na.png,1\nb.png,2\na.png,3\n"), "listed twice");
  std::filesystem::remove(folder / "set/metadata.csv");
  EXPECT_THAT(numbers_of("{\"file_name\": \"a.png\", \"mass\": 1.125}\n{\"file_name\": \"b.png\", "
                         "\"mass\": \"2\"}\n",
                         "metadata.jsonl"),
              ElementsAre(1.125, 2));
}

TEST_F(ConditionData, DeepFilesKeepTheirOwnValues) {
  put("scans/a.png", png_file(1, 2, {1000, 3000}, 16));
  request.range = standard_range;
  const Dataset scans = load("scans").all;
  EXPECT_THAT(scans.floats(0, 1), ElementsAre(-1, 1));
  EXPECT_THAT(scans.in_own_units().floats(0, 1), ElementsAre(1000, 3000));
}
#endif

TEST_F(ConditionData, WrittenNumbersSurviveAnyPrinting) {
  std::mt19937_64 random(0);
  for (int i = 0; i < 1000; ++i) {
    const double value = std::ldexp(static_cast<double>(static_cast<int64_t>(random())),
                                    static_cast<int>(random() % 100) - 100);
    std::string text = fmt::format("{}", value);
    ASSERT_EQ(written_number(text), value);
    std::ranges::replace(text, '.', ',');
    ASSERT_EQ(written_number(text, ','), value);
  }
}

TEST_F(ConditionData, UnitsComeFromTheTrainingPartAloneAndNothingIsClamped) {
  put("fields.npz",
      zip_file({{"x_train.npy", floats_npy("(2, 1, 1, 3)", {287, 101000, 5, 289, 101600, 5})},
                {"x_test.npy", floats_npy("(1, 1, 1, 3)", {388, 101300, 5})},
                {"wind_train.npy", floats_npy("(2,)", {1, 5})},
                {"wind_test.npy", floats_npy("(1, 1)", {43})}}));
  request.layout = "nhwc";
  EXPECT_REFUSED(load("fields.npz"), "standard");
  request.range = standard_range;
  request.columns = {"wind"};
  const Data data = load("fields.npz");
  EXPECT_THAT(data.train.floats(0, 2), ElementsAre(-1, -1, 0, 1, 1, 0));
  EXPECT_THAT(data.test->floats(0, 1), ElementsAre(100, 0, 0));
  EXPECT_THAT(data.all.standard_numbers(0, 3), ElementsAre(-4, 4, 80));
  EXPECT_EQ(data.all.columns[0].greatest, 5);
  EXPECT_EQ(data.all.units[2].in_units(0.3F), 5) << "a constant channel stays so";
  request.height = request.width = 2;
  EXPECT_NEAR(load("fields.npz").test->floats(0, 1)[9], 100, 1e-3);
  request.columns = {"rain"};
  EXPECT_REFUSED(load("fields.npz"), "no array \"rain_train\"");
}

TEST_F(ConditionData, ArraysPairByPositionAndWhatIsNotFiniteIsPlaced) {
  std::vector<float> values(2 * 2 * 5 * 6, 7);
  put("a.npy", floats_npy("(2, 2, 5, 6)", values));
  put("b.npy", floats_npy("(4, 5, 6)", values));
  request.range = standard_range;
  EXPECT_REFUSED(load_pairs("a.npy", "b.npy"), "has 2 images and");
  values[1] = 9.96921e36F;
  put("filled.npy", floats_npy("(2, 2, 5, 6)", values));
  EXPECT_REFUSED(load_pairs("a.npy", "filled.npy"), "a fill value");
  values[60 + 30 + 3 * 6 + 4] = INFINITY;
  EXPECT_REFUSED(load("c.npy", floats_npy("(2, 2, 5, 6)", values)),
                 "image 1 holds NaN or infinity: inf in channel 1, row 3, column 4");
}

TEST_F(ConditionData, FillValuesAreRefusedHoweverMuchIsMissing) {
  request.range = standard_range;
  const auto load_with = [&](float fill, int missing) {
    std::vector<float> values(5 * 6, 280);
    std::fill_n(values.begin(), missing, fill);
    return load(fmt::format("{}_{}.npy", fill, missing), floats_npy("(1, 5, 6)", values));
  };
  for (const int missing : {1, 21}) {
    for (const float fill : {9.96921e36F, -9.96921e36F, 1e20F, -9999.0F})
      EXPECT_REFUSED(load_with(fill, missing), "a fill value");
    EXPECT_EQ(load_with(9999, missing).all.units.at(0).greatest, 9999);
  }
}

}  // namespace
}  // namespace ddpm::test
