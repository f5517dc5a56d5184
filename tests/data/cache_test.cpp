#include <sys/stat.h>

#include <atomic>
#include <thread>

#include "engine/data/pixel_store.h"
#include "engine/io/crc.h"
#include "tests/data/fixture.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class DataCache : public DataTest {
 protected:
  DataCache() {
    request.on_progress = [this](int64_t done, int64_t total) { decodes += done == total ? 1 : 0; };
  }

  std::vector<std::string> cached() const { return names_under(cache / "data"); }

  fs::path cache_file() const {
    EXPECT_THAT(cached(), ElementsAre(testing::EndsWith(".images")));
    return cache / "data" / cached().at(0);
  }

  std::atomic<int> decodes = 0;
};

unsigned mode_of(const fs::path& path) {
  return static_cast<unsigned>(fs::status(path).permissions());
}

TEST_F(DataCache, TheCacheIsUsedUntilTheFileChangesAndThenReplaced) {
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

TEST_F(DataCache, SpellingOutTheShapeDecodesNothingAgain) {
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

TEST_F(DataCache, ADamagedCacheIsMadeAgain) {
  put("x.npz", zip_file({{"x.npy", npy_file("|u1", "(2, 1, 1)", "ab")},
                         {"y.npy", npy_file("<i4", "(2,)", packed<int32_t>({1, 0}))}}));
  const std::string print = load("x.npz").all.fingerprint();
  const std::string whole = read_file(cache_file());
  for (const size_t at : {size_t{11}, size_t{24}, whole.size() - 6}) {  // version, count, a label
    std::string damaged = whole;
    damaged[at] ^= 1;
    write_file(cache_file(), damaged);
    EXPECT_EQ(load("x.npz").all.fingerprint(), print);
  }
  write_file(cache_file(), whole.substr(0, 8193));
  EXPECT_EQ(load("x.npz").all.fingerprint(), print);
  EXPECT_EQ(decodes, 5);
}

TEST_F(DataCache, AKillLeavesNothingBehindAndAFullOrUnusableCacheIsDoneWithout) {
  put("x", idx_file({2, 1, 1}, "ab"));
  run_until_killed([&] {
    request.on_progress = [](int64_t, int64_t) { std::raise(SIGKILL); };
    load("x");
  });
  for (const rlim_t room : {0, 8193, 8200}) {  // in the first image, the second, and the tables
    const FullDisk full(room);
    EXPECT_THAT(levels(load("x").all), ElementsAre('a', 'b'));
    EXPECT_THAT(notices, HasSubstr(".images: File too large"));
  }
  EXPECT_TRUE(cached().empty());
  const ScopedVariable unusable("DDPM_CACHE_DIR", (folder / "x").string());
  EXPECT_THAT(levels(load("y.npy", npy_file("|u1", "(2, 1, 2)", "acbd", true)).all),
              ElementsAre('a', 'b', 'c', 'd'));
  EXPECT_THAT(notices, HasSubstr("DDPM_CACHE_DIR"));
}

TEST_F(DataCache, OfSeveralLoadersAtOnceOnlyOneDecodes) {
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

TEST_F(DataCache, ReadingDoesNotKeepTheSetResident) {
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
                                         std::vector(count, ddpm::crc_of(image))));
  const int64_t before = mapped_mib();
  for (size_t i = 0; i < count - 1; ++i) data.copy_images(i, 1, image.data());
  EXPECT_LT(mapped_mib() - before, 48);
}

TEST_F(DataCache, OneThatFailsWhileInUseIsDecodedAgain) {
  put("x", idx_file({3, 1, 1}, "abc"));
  int repairs = 0;
  request.on_repair = [&](const std::string&) { ++repairs; };
  for (const bool is_cut : {true, false}) {
    const Data data = load("x");
    if (is_cut) {
      fs::resize_file(cache_file(), 8193);
    } else {
      std::fstream(cache_file(), std::ios::in | std::ios::out).seekp(8193).put('!');
    }
    const auto read = [&] { EXPECT_THAT(levels(data.all), ElementsAre('a', 'b', 'c')); };
    std::thread other(read);
    read();
    other.join();
    EXPECT_TRUE(cached().empty());
  }
  EXPECT_EQ(repairs, 2);

  const Data data = load("x");
  fs::resize_file(cache_file(), 0);
  put("x", idx_file({3, 1, 1}, "abd"));
  EXPECT_REFUSED(levels(data.all), "the data has changed");
}

TEST_F(DataCache, OnlyItsUserCanReadIt) {
  const mode_t before = umask(0);
  load("x", idx_file({1, 1, 1}, "a"));
  EXPECT_EQ(mode_of(cache_file()), 0600);
  EXPECT_EQ(mode_of(cache / "data"), 0700);

  // As an earlier release left it, and with a file of the user's own.
  fs::permissions(cache / "data", fs::perms(0755));
  write_file(cache / "data/old-0123456789abcdef.images", "ddpm data v2" + std::string(5000, '\0'));
  write_file(cache / "data/mine.images", "");
  write_file(cache / "arrays/array-0123456789abcdef.npz", "");
  load("x");
  umask(before);
  EXPECT_THAT(cached(), ElementsAre("mine.images", StartsWith("x-")));
  EXPECT_EQ(mode_of(cache / "data/mine.images"), 0666);
  EXPECT_EQ(mode_of(cache / "arrays/array-0123456789abcdef.npz"), 0600);
  EXPECT_EQ(mode_of(cache / "arrays"), 0700);
}

TEST_F(DataCache, TheLeastRecentlyUsedGoToKeepItsBound) {
  const ScopedVariable limit("DDPM_CACHE_GIB", "0.00025");  // 268 kB, or two of these
  const auto use = [&](const std::string& name) {
    if (!exists(folder / name)) put(name, idx_file({1, 320, 320}, std::string(102400, 'a')));
    load(name);
    for (const auto& entry :
         fs::directory_iterator(cache / "data")) {  // the clock's tick is coarse
      fs::last_write_time(entry, entry.last_write_time() - std::chrono::seconds(1));
    }
  };
  for (const char* name : {"a", "b", "a", "c"}) use(name);
  EXPECT_THAT(cached(), ElementsAre(StartsWith("a-"), StartsWith("c-")));
  fs::remove(folder / "a");
  use("c");
  EXPECT_THAT(cached(), ElementsAre(StartsWith("c-"))) << "a copy must not outlive its source";
  fs::last_write_time(cache_file(),
                      fs::last_write_time(cache_file()) - std::chrono::hours(31 * 24));
  use("b");
  EXPECT_THAT(cached(), ElementsAre(StartsWith("b-")));
  load("large", idx_file({1, 640, 640}, std::string(409600, 'a')));
  EXPECT_THAT(cached(), ElementsAre(StartsWith("large-")));
  EXPECT_THAT(notices, HasSubstr("DDPM_CACHE_GIB"));
}

TEST_F(DataCache, DataCanBeReadWithoutLeavingACopy) {
  request.use_cache = false;
  EXPECT_THAT(levels(load("x.npy", npy_file("|u1", "(2, 1, 2)", "acbd", true)).all),
              ElementsAre('a', 'b', 'c', 'd'));
  request.use_cache = true;
  const ScopedVariable none("DDPM_CACHE_GIB", "0");
  EXPECT_EQ(load("x.npy").all.count(), 2);
  EXPECT_TRUE(names_under(cache.path()).empty());
}

}  // namespace
}  // namespace ddpm::test
