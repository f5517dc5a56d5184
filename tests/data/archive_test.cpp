#include <fmt/core.h>

#include <random>

#include "tests/data/fixture.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Archive = DataTest;

#ifdef DDPM_WITH_VIPS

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

TEST_F(Archive, ATarOfAnyTreeGivesWhatTheTreeGives) {
  const std::string idx = idx_file({2, 1, 1}, "ab"), table = "file_name,label\n1.png,x\n";
  const std::string shard = tar_file({{"1.png", dot(5)}, {"1.cls", "3"}});
  using Case = std::pair<std::vector<TarMember>, std::vector<int>>;
  std::vector<Case> cases = {
      {{{"train-images-idx3-ubyte", idx}, {"preview.png", dot(1)}}, {'a', 'b'}},
      {{{"README", ""}, {"raw/train-images-idx3-ubyte", idx}, {"raw/x.png", dot(1)}}, {'a', 'b'}},
      {{{"raw/train-images-idx3-ubyte", idx}, {"x.png", dot(1)}}, {1}},
      {{{"images.npy", npy_file("|u1", "(1, 1, 1)", "a")},
        {"y.npy", npy_file("|u1", "(1,)", "\1")}},
       {'a'}},
      {{{"a/1.png", dot(1)},
        {"run/options.toml", ""},
        {"run/checkpoints/x", ""},
        {"run/1.png", dot(2)}},
       {1}},
      {{{".store/x/1.png", dot(1)},
        {"a", ".store/x", '2'},
        {"b/1.png", "../a/1.png", '2'},
        {"b/2.png", dot(2)},
        {"b/up", "../..", '2'},
        {"c", "b", '2'},
        {"loop", "loop", '2'}},
       {1, 1, 2}},
      {{{"README", ""}, {"cats/1.png", dot(1)}}, {1}},
      {{{"0.tar", shard}, {"1.tar.gz", gzipped(shard)}}, {5, 5}}};
#ifdef DDPM_WITH_CSV
  for (const char kind : {'1', '2'}) {
    const TarMember link = {"test/metadata.csv", kind == '1' ? ".m" : "../.m", kind};
    cases.push_back({{{".m", table},
                      link,
                      {"test/1.png", dot(2)},
                      {"train/1.png", dot(1)},
                      {"train/metadata.csv", table}},
                     {1, 2}});
  }
#endif
  for (auto& [members, expected] : cases) {
    SCOPED_TRACE(members.back().name);
    std::filesystem::remove_all(folder / "set");
    for (TarMember& member : members) {
      const std::filesystem::path path = folder / "set" / member.name;
      std::filesystem::create_directories(path.parent_path());
      if (member.type == '0') write_file(path, member.bytes);
      if (member.type == '1') create_hard_link(folder / member.bytes.insert(0, "set/"), path);
      if (member.type == '2') create_symlink(member.bytes, path);
      member.name.insert(0, "set/");
    }
    const Data unpacked = load("set"), packed = load("a.tar", tar_file(members));
    EXPECT_EQ(levels(unpacked.all), expected);
    EXPECT_EQ(packed.all.fingerprint(), unpacked.all.fingerprint());
    EXPECT_EQ(packed.all.class_names, unpacked.all.class_names);
    EXPECT_EQ(packed.train.count(), unpacked.train.count());
  }
  EXPECT_REFUSED(load("a.tar", tar_file({{"a/1.png", dot(1)}, {"b", "/elsewhere/b", '2'}})),
                 "a.tar/b is a link to something that is not in the archive");
}

TEST_F(Archive, AZipsNamesAreTextAsItsStandardSays) {
  const auto classes_of = [&](const std::string& first, const std::string& second) {
    std::string zip = zip_file({{first, dot(1)}, {second, dot(2)}});
    const std::string marked = packed<uint16_t>({20, 1 << 11, 8});
    for (size_t at = 0; (at = zip.find(marked, at)) != std::string::npos;) zip[at + 3] = 0;
    return load("a.zip", zip).all.class_names;
  };
  EXPECT_THAT(classes_of("K\x84se/1.png", "Käse 2/1.png"), ElementsAre("Käse", "Käse 2"));
  EXPECT_THAT(classes_of("K\x84se\\1.png", "Tee\\1.png"), ElementsAre("Käse", "Tee"));
  EXPECT_REFUSED(classes_of("caf\x82\\1.png", "tea\\1.png"), "may end a folder or a character");
  // The second byte of Shift-JIS's ソ is a backslash.
  EXPECT_THAT(classes_of("\x83\\A/1.png", "\x83\\B/1.png"), ElementsAre("â\\A", "â\\B"));
  EXPECT_THAT(classes_of("\x83\\1.png", "\x95\\1.png"), ElementsAre());
  EXPECT_REFUSED(load("a.zip", zip_file({{"e\u0301.png", dot(1)}, {"\u00e9.png", dot(2)}})),
                 "two Unicode forms");
}

TEST_F(Archive, ATarIsWholeOnlyWithItsEndMarkAndItsChecksum) {
  const std::string tar = tar_file({{"1.png", dot(1)}, {"2.png", dot(2)}, {"3.png", dot(3)}});
  const auto zeroed = [&](size_t at, size_t length) {
    return tar.substr(0, at) + std::string(length, '\0') +
           tar.substr(std::min(at + length, tar.size()));
  };
  for (const bool is_packed : {false, true}) {
    const auto read = [&](const std::string& bytes) {
      return load("a.tar", is_packed ? gzipped(bytes) : bytes).all.count();
    };
    for (const size_t record : {4096, 10240, 1 << 20})
      EXPECT_EQ(read(zeroed(3072, record - 3072)), 3);
    for (size_t cut = 512; cut < 3584; cut += 512)
      EXPECT_REFUSED(read(tar.substr(0, cut)), "damaged");
    EXPECT_REFUSED(read(zeroed(1024, 1024)), "more follows the zeros at byte 1024");
    EXPECT_REFUSED(read(zeroed(1024, 30720 - 1024)), "only zeros from byte 1024");
  }
  std::string packed = gzipped(tar + std::string((1 << 18) - tar.size(), '\0'));
  EXPECT_REFUSED(load("a.tgz", packed.substr(0, packed.size() - 3)), "cut short");
  packed[packed.size() - 8] ^= 1;
  EXPECT_REFUSED(load("a.tgz", packed), "damaged");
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
  zip[8] = zip[zip.find("PK\1\2") + 10] = 9;
  EXPECT_REFUSED(load("a.zip", zip), "packed with Deflate64");
  EXPECT_REFUSED(load("a.zip", zip_file({{"a/1.png", "text"}})), "a.zip/a/1.png is not an image");
  EXPECT_REFUSED(load("a.zip", zip_file({{"inner.zip", zip}})), "holds no images");
  EXPECT_REFUSED(load("a.tgz", gzipped(tar_header({"zeros", ""}, 1 << 30))), "1032 times its size");
  EXPECT_REFUSED(load("a.tar", tar_header({"a.png", ""}, 300 << 20) + std::string(1 << 20, '\0')),
                 "the limit for an image");
  EXPECT_REFUSED(load("a.zip", zip_file({{std::string(5000, 'a') + ".png", dot(1)}})),
                 "names of 4096 bytes");
}

using Shards = DataTest;

TEST_F(Shards, GiveWhatTheirSamplesGiveAsAFolder) {
  for (const int shard : {0, 1}) {
    std::vector<TarMember> members;
    for (const int key : {shard, shard + 2}) {
      members.push_back({fmt::format("{}.cls", key), key < 2 ? "10\n" : "9"});
      members.push_back({fmt::format("{}.json", key), fmt::format(R"({{"kind": "k{}"}})", shard)});
      members.push_back({fmt::format("{}.rgb.png", key), dot(key)});
    }
    put(fmt::format("shards/x-{:05}.tar", shard), tar_file(members));
    for (const TarMember& member : members) put("unpacked/" + member.name, member.bytes);
  }
  put("unpacked/x-00000.tar", read_file(folder / "shards/x-00000.tar"));
  for (const char* name : {"shards", "unpacked"}) {
    request.label_column = "";
    const Dataset all = load(name).all;
    EXPECT_THAT(levels(all), ElementsAre(0, 1, 2, 3));
    EXPECT_THAT(all.labels, ElementsAre(1, 1, 0, 0));
    EXPECT_THAT(all.class_names, ElementsAre("9", "10"));
    request.label_column = "kind";
    EXPECT_THAT(load(name).all.labels, ElementsAre(0, 1, 0, 1));
  }
}

TEST_F(Shards, TheirFoldersOrTheirNamesTellTheSplits) {
  const auto shard = [](int level) { return tar_file({{"0.png", dot(level)}}); };
  for (const char* pattern : {"a/{}/{}.tar", "b/in1k-{}-{}.tar"}) {
    put(fmt::format(fmt::runtime(pattern), "train", 0), shard(1));
    put(fmt::format(fmt::runtime(pattern), "train", 1), shard(2));
    put(fmt::format(fmt::runtime(pattern), "validation", 0), shard(3));
    const Data data = load(std::string(1, *pattern));
    EXPECT_THAT(levels(data.train), ElementsAre(1, 2));
    EXPECT_THAT(levels(data.test.value()), ElementsAre(3));
    EXPECT_TRUE(data.all.labels.empty());
  }
}

TEST_F(Shards, WhatIsInDoubtIsRefused) {
  const std::string shard = tar_file({{"0.png", dot(1)}, {"0.cls", "1"}});
  int number = 0;
  const auto beside_a_shard = [&](const std::string& name, const std::string& bytes) {
    const std::string root = std::to_string(++number);
    put(root + "/00000.tar", shard);
    put(fmt::format("{}/{}", root, name), bytes);
    load(root);
  };
  EXPECT_REFUSED(beside_a_shard("masks.tar", shard), "not named as shards of one set");
  EXPECT_REFUSED(beside_a_shard("preview.png", dot(1)), "also other images");
  EXPECT_REFUSED(beside_a_shard("metadata.csv", "file_name"), "`label_column = none`");
  EXPECT_REFUSED(beside_a_shard("00001.tar", shard.substr(0, 2048)),
                 "00001.tar is an archive that is cut");
  EXPECT_REFUSED(beside_a_shard("00001.tar", tar_file({{"1.png", dot(1)}})),
                 "00001.tar/1.png has no label");
  EXPECT_REFUSED(beside_a_shard("00001.tar", tar_file({{"1.png", dot(1)}, {"1.seg.png", dot(2)}})),
                 "two images of one sample");
}

#endif

}  // namespace
}  // namespace ddpm::test
