#include <fmt/core.h>

#include <random>

#include "tests/data/fixture.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Archive = DataTest;

#if defined(DDPM_WITH_ARCHIVE) && defined(DDPM_WITH_VIPS)

std::string dot(int level) { return png_file(1, 1, {level}); }

TEST_F(Archive, GivesWhatTheUnpackedFolderGives) {
  std::mt19937 generator(3);
  const std::vector<std::string> places = {"train/é/", "train/b/deep/", "test/é/", "test/b/"};
  std::vector<std::pair<std::string, std::string>> files = {
      {"train/b/x.pgm", "P5 1 1 255\n\x09"},
      {"train/b/y.jpg", jpeg_file(1, {77})},
      {"train/b/z.bmp", bmp_file(std::vector(12, 5))},
      {"train/b/w.tif", tiff_file<uint8_t>(1, 1, {8})},
      {"README", "words"},
      {"__MACOSX/train/b/._y.jpg", "junk"},
      {"train/.hidden/1.png", "junk"}};
  for (int i = 0; i < 40; ++i)
    files.emplace_back(fmt::format("{}{}.png", places[i % 4], i), dot(i));
  for (const auto& [name, bytes] : files) put("set/" + name, bytes);
  request.threads = 3;
  const Data unpacked = load("set");
  for (const std::string wrapper : {"", "./", "set/", "data/set/"}) {
    std::shuffle(files.begin(), files.end(), generator);
    auto zipped = files;
    std::vector<TarMember> tarred;
    tarred.reserve(zipped.size());
    for (auto& [name, bytes] : zipped) tarred.push_back({name.insert(0, wrapper), bytes});
    for (const auto& [name, bytes] :
         {std::pair("a.zip", zip_file(zipped)), std::pair("a.tar", tar_file(tarred)),
          std::pair("a.tar.gz", gzipped(tar_file(tarred))),
          std::pair("no-ending", zip_file(zipped))}) {
      const Data data = load(name, bytes);
      EXPECT_EQ(data.train.fingerprint(), unpacked.train.fingerprint()) << wrapper << name;
      EXPECT_EQ(data.test.value().fingerprint(), unpacked.test->fingerprint()) << wrapper << name;
      EXPECT_THAT(data.all.class_names, ElementsAre("b", "é"));
    }
  }
}

TEST_F(Archive, ItsOneFolderIsNoClassAndWindowsSeparatorsWork) {
  EXPECT_TRUE(load("a.zip", zip_file({{"photos/1.png", dot(1)}})).all.labels.empty());
  EXPECT_THAT(load("a.zip", zip_file({{"a\\1.png", dot(1)}, {"b\\1.png", dot(2)}})).all.class_names,
              ElementsAre("a", "b"));
}

TEST_F(Archive, LinksStayInsideAndTheLastOfOneNameCounts) {
  EXPECT_THAT(levels(load("a.tar", tar_file({{"a/1.png", dot(1)},
                                             {"a/2.png", "../blobs/x", '2'},
                                             {"a/3.png", "a/1.png", '1'},
                                             {"blobs/x", dot(7)},
                                             {"a/4.png", dot(3)},
                                             {"a/4.png", dot(4)}}))
                         .all),
              ElementsAre(1, 7, 1, 4));
  put("outside.png", dot(9));
  for (const std::string& target :
       {std::string("../outside.png"), (folder / "outside.png").string()}) {
    EXPECT_REFUSED(load("a.tar", tar_file({{"1.png", target, '2'}})), "not in the archive");
  }
}

TEST_F(Archive, NumberedFoldersTakeTheirLabelsFromDatasetJson) {
  const Data data =
      load("a.zip",
           zip_file({{"00000/a.png", dot(1)},
                     {"00001/b.png", dot(2)},
                     {"dataset.json", R"({"labels": [["00001/b.png", 0], ["00000/a.png", 2]]})"}}));
  EXPECT_THAT(data.all.labels, ElementsAre(2, 0));
  EXPECT_EQ(data.all.class_names.size(), 3U);
}

TEST_F(Archive, ArrayFilesInsideAreReadAndLeaveNothingBehind) {
  const Data data = load(
      "a.tgz", gzipped(tar_file({{"../../mnist/train-images-idx3-ubyte", idx_file({2, 1, 1}, "ab")},
                                 {"mnist/train-labels-idx1-ubyte", idx_file({2}, "\1\2")}})));
  EXPECT_THAT(levels(data.all), ElementsAre('a', 'b'));
  EXPECT_THAT(data.all.labels, ElementsAre(1, 2));
  EXPECT_EQ(names_under(cache.path() / "data").size(), 1U);
  EXPECT_REFUSED(load("b.tar", tar_file({{"test_batch.bin", "short"}})), "b.tar/test_batch.bin");
  EXPECT_EQ(load("c.zip", zip_file({{"images.npy", npy_file("|u1", "(1, 1, 1)", "a")},
                                    {"labels.npy", npy_file("|u1", "(1,)", "\1")}}))
                .all.labels.size(),
            1U);
}

TEST_F(Archive, DamageAndWhatIsPastTheLimitsAreRefused) {
  std::string zip = zip_file({{"a/1.png", dot(1)}, {"a/2.png", dot(2)}});
  const std::string tar = tar_file({{"1.png", dot(1)}, {"2.png", dot(2)}});
  EXPECT_REFUSED(load("a.zip", zip.substr(0, zip.size() - 30)), "cut short or damaged");
  EXPECT_REFUSED(load("a.tar", tar.substr(0, 1550)), "cut short or damaged");
  zip[zip.find("PK\1\2") + 16] ^= 1;
  zip[14] ^= 1;
  EXPECT_REFUSED(load("a.zip", zip), "CRC");
  EXPECT_REFUSED(load("a.zip", zip_file({{"a/1.png", "text"}})), "a.zip/a/1.png is not an image");
  EXPECT_REFUSED(load("a.zip", zip_file({{"inner.zip", zip}})), "holds no images");
  EXPECT_REFUSED(load("a.tgz", gzipped(tar_header({"zeros", ""}, 1 << 30))), "1032 times its size");
  EXPECT_REFUSED(load("a.tar", tar_header({"a.png", ""}, 300 << 20) + std::string(1 << 20, '\0')),
                 "the limit for an image");
  EXPECT_REFUSED(load("a.zip", zip_file({{std::string(5000, 'a') + ".png", dot(1)}})),
                 "names of 4096 bytes");
}

#elif !defined(DDPM_WITH_ARCHIVE)

TEST_F(Archive, SaysThatItNeedsLibarchive) {
  EXPECT_REFUSED(load("a.zip", zip_file({{"a.png", "x"}})), "install libarchive-dev");
}

#endif

}  // namespace
}  // namespace ddpm::test
