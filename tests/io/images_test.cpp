#include "engine/io/images.h"

#include <gmock/gmock.h>
#include <png.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <set>

#include "engine/io/tensorboard.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"
#include "tests/support/formats.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Picture decode_png(const std::string& bytes) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  EXPECT_TRUE(png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()));
  Picture picture{{static_cast<int>(image.height), static_cast<int>(image.width),
                   static_cast<int>(PNG_IMAGE_PIXEL_CHANNELS(image.format))},
                  std::vector<uint8_t>(PNG_IMAGE_SIZE(image))};
  EXPECT_TRUE(png_image_finish_read(&image, nullptr, picture.pixels.data(), 0, nullptr));
  return picture;
}

// One image to a call, as a sampler with a batch of one would.
void write_images(const Path& path, const Images& images) {
  const auto writer = open_image_writer(path, images.shape, images.count());
  const int64_t size = images.shape.values();
  for (int64_t i = 0; i < images.count(); ++i) {
    writer->append(std::span(images.values).subspan(i * size, size));
  }
  writer->finish();
}

// Rows and columns of equal pixels are merged, so an enlarged image is as it was and a gap is one.
Picture merged(const Picture& picture) {
  const auto [height, width, channels] = picture.shape;
  const auto at = [&, w = width, n = channels](int y, int x) {
    const auto first = picture.pixels.begin() + (y * w + x) * n;
    return std::vector(first, first + n);
  };
  std::set<int> rows = {0}, columns = {0};
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      if (y > 0 && at(y, x) != at(y - 1, x)) rows.insert(y);
      if (x > 0 && at(y, x) != at(y, x - 1)) columns.insert(x);
    }
  }
  Picture result;
  for (const int y : rows) {
    for (const int x : columns) std::ranges::copy(at(y, x), std::back_inserter(result.pixels));
  }
  return result;
}

TEST(ImageGrid, RoundsClampsAndFillsRowByRow) {
  const Picture grid = make_grid({{1, 2, 1}, {-1, 0, -3, 0.5, 2, -0.5}});
  EXPECT_EQ(grid.shape, (ImageShape{2 * 48 + 2, 2 * 96 + 2, 1}));
  EXPECT_THAT(merged(grid).pixels, ElementsAre(0, 128, 255, 0, 191,      //
                                               255, 255, 255, 255, 255,  //
                                               255, 64, 255, 255, 255));
}

TEST(ImageGrid, EnlargesSmallImagesWhileItFitsAScreen) {
  const auto width = [](int side, int count) {
    return make_grid({{side, side, 1}, std::vector<float>(count * side * side)}).shape.width;
  };
  EXPECT_EQ(width(28, 16), 4 * (4 * 28 + 2) - 2);
  EXPECT_EQ(width(28, 900), 30 * (2 * 28 + 2) - 2);
  EXPECT_EQ(width(28, 4900), 70 * (28 + 2) - 2);
  EXPECT_EQ(width(96, 4), 2 * (96 + 2) - 2);
}

TEST(ImageGrid, ShowsOddChannelCountsAsTiles) {
  EXPECT_THAT(merged(make_grid({{1, 2, 2}, {-1, 0, -0.5, 0.5}})).pixels,
              ElementsAre(0, 64, 255, 128, 191));
}

TEST(ImageWriters, PngIsAGrid) {
  const TempFolder folder;
  write_images(folder / "x.PNG", {{1, 1, 3}, {-1, 0, 1, 0.5, -0.5, -1}});
  const Picture picture = decode_png(read_file(folder / "x.PNG"));
  EXPECT_EQ(picture.shape, (ImageShape{96, 2 * 96 + 2, 3}));
  EXPECT_THAT(merged(picture).pixels, ElementsAre(0, 128, 255, 255, 255, 255, 191, 64, 0));
}

TEST(ImageWriters, NpyIsChannelsFirstAndUnclamped) {
  const TempFolder folder;
  const Images images{{1, 3, 2}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}};
  write_images(folder / "x.npy", images);
  const std::string bytes = read_file(folder / "x.npy");
  EXPECT_THAT(bytes, HasSubstr("'descr': '<f4', 'fortran_order': False, 'shape': (2, 2, 1, 3"));
  EXPECT_EQ(bytes.substr(8, 2), little<uint16_t>(118));
  EXPECT_EQ(bytes.substr(127), '\n' + packed<float>({1, 3, 5, 2, 4, 6, 7, 9, 11, 8, 10, 12}));
  const Images back = read_npy_images(folder / "x.npy");
  EXPECT_EQ(back.shape, images.shape);
  EXPECT_EQ(back.values, images.values);
}

TEST(ImageWriters, NpzHoldsGreyAsThreeChannels) {
  const TempFolder folder;
  write_images(folder / "x.npz", {{1, 1, 1}, {0.5, -0.5}});
  const std::string zip = read_file(folder / "x.npz");
  const std::string member = zip.substr(zip.find("\x93NUMPY"), 128 + 6);
  EXPECT_THAT(member, HasSubstr("'|u1', 'fortran_order': False, 'shape': (2, 1, 1, 3"));
  EXPECT_EQ(member.substr(128), packed<uint8_t>({191, 191, 191, 64, 64, 64}));
  EXPECT_EQ(zip.substr(zip.find("PK\1\2") + 16, 4), little(crc_of(member)));
  EXPECT_EQ(zip.substr(30, 9), "arr_0.npy");
  EXPECT_THAT(names_under(folder.path()), ElementsAre("x.npz"));
}

TEST(ImageWriters, AFolderGetsNumberedFilesAndLosesNone) {
  const TempFolder folder;
  write_file(folder / "out/cat.png", "mine");
  write_images(folder / "out/", {{1, 1, 1}, {-1, 0.5}});
  EXPECT_THAT(names_under(folder / "out"), ElementsAre("00000.png", "00001.png", "cat.png"));
  EXPECT_THAT(decode_png(read_file(folder / "out/00001.png")).pixels, ElementsAre(191));
  EXPECT_REFUSED(open_image_writer(folder / "out", {1, 1, 1}, 1), "already holds numbered images");
}

TEST(ImageWriters, AFolderGetsTheLabelsByName) {
  const TempFolder folder;
  const auto writer = open_image_writer(folder / "out/", {1, 1, 1}, 2, 0,
                                        {[](int64_t index) { return 1 - index; }, {"01", "a\"b"}});
  writer->append(std::vector<float>(2));
  writer->finish();
  EXPECT_EQ(read_file(folder / "out/metadata.jsonl"), R"({"file_name":"00000.png","label":"a\"b"}
{"file_name":"00001.png","label":"01"}
)");
  for (const char* name : {"00000.png", "00001.png"})
    std::filesystem::remove(folder / "out" / name);
  EXPECT_REFUSED(open_image_writer(folder / "out", {1, 1, 1}, 1), "the new images' labels");
}

TEST(ImageWriters, RefuseBeforeAnyWork) {
  const TempFolder folder;
  EXPECT_REFUSED(open_image_writer(folder / "x.jpg", {8, 8, 3}, 1), "end it with .png");
  EXPECT_REFUSED(open_image_writer(folder / "no/x.npy", {8, 8, 3}, 1), "there is no folder");
  EXPECT_REFUSED(open_image_writer(folder / "x.npz", {8, 8, 4}, 1), "4 channels");
  EXPECT_REFUSED(open_image_writer(folder / "x.png", {256, 256, 3}, 50000), "fewer images");
  EXPECT_REFUSED(open_image_writer(folder / "x.npy", {4096, 4096, 3}, int64_t{1} << 40),
                 "disk space");
  EXPECT_TRUE(names_under(folder.path()).empty());
}

TEST(ImageWriters, LeaveNoFileWhenTheyFail) {
  const TempFolder folder;
  EXPECT_REFUSED(write_images(folder / "x.png", {{1, 1, 1}, {0, NAN}}), "image 1 holds NaN");
  EXPECT_REFUSED(open_image_writer(folder / "x.npy", {1, 1, 1}, 2)->finish(), "0 of its 2");
  EXPECT_REFUSED(const FullDisk full(150);
                 write_images(folder / "x.npz", {{1, 1, 1}, {0}}), "x.npz: File too large");
  EXPECT_TRUE(names_under(folder.path()).empty());
}

TEST(NpyImages, RefusesAllButFiniteFloatsOfFourAxes) {
  const TempFolder folder;
  const auto read = [&](const std::string& bytes) {
    write_file(folder / "x.npy", bytes);
    return read_npy_images(folder / "x.npy");
  };
  EXPECT_THAT(read(npy_file(">f8", "(1, 1, 1, 1)", big(2.5))).values, ElementsAre(2.5));
  EXPECT_REFUSED(read(npy_file("<f4", "(1, 1, 1, 1)", little(NAN))), "NaN");
  EXPECT_REFUSED(read(npy_file("<f4", "(1, 1, 1)", little(1.0F))), "[N, C, H, W]");
  EXPECT_REFUSED(read(npy_file("|u1", "(1, 1, 1, 1)", "x")), "float32");
}

TEST(Animation, AStripHasARowForEachImageAndAGifAPageForEachFrame) {
  const TempFolder folder;
  const std::vector<Images> frames = {{{1, 1, 1}, {-1, -0.5}}, {{1, 1, 1}, {0, 0.5}}};
  write_animation(folder / "x.png", frames);
  EXPECT_THAT(merged(decode_png(read_file(folder / "x.png"))).pixels,
              ElementsAre(0, 255, 128, 255, 255, 255, 64, 255, 191));
  EXPECT_REFUSED(check_animation(folder / "x.mp4", {1, 1, 1}, 1, 2), ".gif");
#ifdef DDPM_WITH_VIPS
  write_animation(folder / "x.gif", frames);
  const std::string gif = read_file(folder / "x.gif");
  EXPECT_EQ(gif.substr(0, 10), "GIF89a" + packed<uint16_t>({2 * 96 + 2, 96}));
  std::vector<int> centiseconds;
  for (size_t at = 0; (at = gif.find("\x21\xf9\x04", at + 1)) != std::string::npos;) {
    centiseconds.push_back(static_cast<uint8_t>(gif[at + 4]));
  }
  EXPECT_THAT(centiseconds, ElementsAre(10, 200));
#else
  EXPECT_REFUSED(check_animation(folder / "x.gif", {1, 1, 1}, 1, 2), "install libvips-dev");
#endif
}

uint32_t bitwise_masked_crc(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc & 1) != 0 ? (crc >> 1) ^ 0x82f63b78 : crc >> 1;
  }
  return std::rotr(~crc, 15) + 0xa282ead8;
}

// Each event, without its wall time.
std::vector<std::string> read_events(const Path& path) {
  std::vector<std::string> events;
  for (std::string rest = read_file(path); !rest.empty();) {
    uint64_t length = 0;
    std::memcpy(&length, rest.data(), 8);
    const std::string event = rest.substr(12, length);
    EXPECT_EQ(rest.substr(8, 4), little(bitwise_masked_crc(rest.substr(0, 8))));
    EXPECT_EQ(rest.substr(12 + length, 4), little(bitwise_masked_crc(event)));
    events.push_back(event.substr(9));
    rest.erase(0, 16 + length);
  }
  return events;
}

std::string scalar_event(const std::string& step, float value) {
  return "\x10" + step + "\x2a\x0a\x0a\x08\x0a\x01x\x15" + little(value);
}

TEST(TensorBoard, WritesRecordsOfProtobufEvents) {
  ASSERT_EQ(bitwise_masked_crc("123456789"), 0xc78ab0e5);
  const TempFolder folder;
  const Picture picture{{1, 2, 1}, {7, 9}};
  TensorBoardLog log(folder / "events", 0);
  log.scalar("x", 300, 0);
  log.image("x", 300, picture);
  EXPECT_FALSE(std::filesystem::exists(folder / "events"));
  log.flush();
  const std::string png = encode_png(picture);
  EXPECT_THAT(read_events(folder / "events"),
              ElementsAre("\x1a\x0d"
                          "brain.Event:2",
                          scalar_event("\xac\x02", 0),
                          testing::EndsWith("\x08\x01\x10\x02\x18\x01\x22" +
                                            little<uint8_t>(png.size()) + png)));
}

TEST(TensorBoard, ResumingDropsLaterStepsAndGoesOnInANewFile) {
  const TempFolder folder;
  const Path path = folder / "events";
  const auto log_steps = [&](int last_kept, const std::vector<int>& steps, float value) {
    TensorBoardLog log(path, last_kept);
    for (const int step : steps) log.scalar("x", step, value);
    log.flush();
  };
  log_steps(0, {1, 2, 129}, 1);
  log_steps(1, {2, 3}, 2);
  const Path second = folder / "events.000001";
  std::filesystem::resize_file(second, std::filesystem::file_size(second) - 1);
  log_steps(3, {4}, 3);
  log_steps(4, {5}, 4);
  const auto restart = [](const std::string& step) { return "\x10" + step + "\x3a\x02\x08\x01"; };
  EXPECT_THAT(read_events(path), ElementsAre(HasSubstr("brain"), scalar_event("\1", 1)));
  EXPECT_THAT(read_events(second),
              ElementsAre(HasSubstr("brain"), restart("\2"), restart("\2"), scalar_event("\2", 2)));
  EXPECT_THAT(read_events(folder / "events.000002"),
              ElementsAre(HasSubstr("brain"), restart("\4"), restart("\4"), scalar_event("\4", 3),
                          scalar_event("\5", 4)));
}

}  // namespace
}  // namespace ddpm::test
