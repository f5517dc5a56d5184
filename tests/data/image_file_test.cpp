// What a file says of its pixels besides their values: profiles, bands, pages and flaws.
#include "tests/data/fixture.h"

#ifdef DDPM_WITH_VIPS

namespace ddpm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using ImageFile = DataTest;

// One gamma, and for RGB the XYZ of each primary.
std::string icc_profile(double gamma, const std::vector<std::vector<double>>& primaries) {
  const auto xyz = [](const std::vector<double>& values) {
    std::string bytes;
    for (const double value : values) bytes += big<int32_t>(std::lround(value * 65536));
    return bytes;
  };
  const std::string none(4, '\0'), white = xyz({0.9642, 1, 0.8249});
  const std::string curve =
      "curv" + none + big<uint32_t>(1) + packed<uint16_t, double>({gamma * 256, 0}, true);
  std::vector<std::pair<std::string, std::string>> tags = {{"wtpt", "XYZ " + none + white}};
  if (primaries.empty()) tags.emplace_back("kTRC", curve);
  for (size_t i = 0; i < primaries.size(); ++i) {
    tags.emplace_back(std::string(1, "rgb"[i]) + "XYZ", "XYZ " + none + xyz(primaries[i]));
    tags.emplace_back(std::string(1, "rgb"[i]) + "TRC", curve);
  }
  const size_t start = 132 + 12 * tags.size();
  std::string table = big<uint32_t>(tags.size()), body;
  for (const auto& [name, bytes] : tags) {
    table += name + packed<uint32_t, size_t>({start + body.size(), bytes.size()}, true);
    body += bytes;
  }
  std::string header = big<uint32_t>(start + body.size()) + none + big<uint32_t>(0x02100000) +
                       "mntr" + (primaries.empty() ? "GRAY" : "RGB ") + "XYZ " +
                       std::string(12, '\0') + "acsp" + std::string(28, '\0') + white;
  header.resize(128);
  return header + table + body;
}

std::string with_png_chunk(std::string png, const std::string& typed) {
  return png.insert(33, big<uint32_t>(typed.size() - 4) + typed + big(crc_of(typed)));
}

std::string with_jpeg_profile(std::string jpeg, const std::string& profile) {
  const std::string body = std::string("ICC_PROFILE\0\1\1", 14) + profile;
  return jpeg.insert(2, "\xff\xe2" + big<uint16_t>(body.size() + 2) + body);
}

// A row of one pixel. The last of `tags` may say what its further band is.
std::string tiff_with(int photometric, const std::string& pixel,
                      const std::vector<std::pair<int, int>>& tags = {}) {
  const int bands = static_cast<int>(pixel.size());
  std::vector<std::pair<int, int>> all = {{256, 1},     {257, 1},           {258, 8},
                                          {259, 1},     {262, photometric}, {273, 256},
                                          {277, bands}, {279, bands}};
  all.insert(all.end(), tags.begin(), tags.end());
  std::string bytes = tiff_directory(all);
  bytes.resize(256);
  return bytes + pixel;
}

TEST_F(ImageFile, AColourProfileIsConvertedToSrgb) {
  const std::string adobe = icc_profile(
      563 / 256.0,
      {{0.60974, 0.31111, 0.01947}, {0.20528, 0.62567, 0.06087}, {0.14919, 0.06322, 0.74457}});
  const auto png = [&](const std::vector<int>& values, int bits) {
    return with_png_chunk(png_file(1, 1, values, bits),
                          std::string("iCCPx\0\0", 7) + zlib_packed(adobe));
  };
  // As Pillow's ImageCms gives it.
  EXPECT_THAT(levels(load("a.png", png({100, 160, 60}, 8)).all), ElementsAre(53, 161, 47));
  EXPECT_THAT(levels(load("a.png", png({25700, 41120, 15420, 65535}, 16)).all),
              ElementsAre(53, 161, 47));
  request.range = "0,255";
  EXPECT_THAT(levels(load("a.png", png({100, 160, 60}, 8)).all), ElementsAre(100, 160, 60));
  request.range = "auto";
  // 1.055 (55 / 255)^(1 / 2.4) − 0.055 is 128 / 255.
  EXPECT_EQ(levels(load("a.jpg", with_jpeg_profile(jpeg_file(1, {55}), icc_profile(1, {}))).all),
            std::vector(64, 128));
  EXPECT_EQ(levels(load("a.jpg", with_jpeg_profile(jpeg_file(1, {55}), adobe)).all),
            std::vector(64, 55));
  EXPECT_THAT(notices, HasSubstr("profile cannot be used"));
}

TEST_F(ImageFile, OnlyABandThatIsMarkedSoIsAlpha) {
  const std::string infrared = tiff_with(2, "\x3c\x78\x1e\x32", {{338, 0}});
  EXPECT_THAT(levels(load("a.tif", infrared).all), ElementsAre(60, 120, 30));
  EXPECT_THAT(notices, HasSubstr("not marked as alpha"));
  EXPECT_THAT(levels(load("a.tif", tiff_with(1, "\x3c\x32")).all), ElementsAre(60));
  EXPECT_THAT(levels(load("a.tif", tiff_with(2, "\x3c\x78\x1e\x32", {{338, 2}})).all),
              ElementsAre(217, 229, 211));
  EXPECT_EQ(notices, "");
  EXPECT_THAT(levels(load("a.zip", zip_file({{"a.tif", infrared}})).all), ElementsAre(60, 120, 30));
}

TEST_F(ImageFile, ColoursThatWouldBeTakenForOthersAreRefused) {
  std::string ycbcr = tiff_with(6, "abc", {{530, 1}});
  const size_t subsampling = ycbcr.find(little<uint16_t>(530));
  ycbcr[subsampling + 4] = 2;  // two values, both 1
  ycbcr[subsampling + 10] = 1;
  EXPECT_REFUSED(load("a.tif", ycbcr), "holds YCbCr");
  EXPECT_REFUSED(load("a.tif", tiff_with(32803, "a")), "raw values");
}

TEST_F(ImageFile, FurtherPagesAndFramesDrawANotice) {
  std::string stack = tiff_with(1, "a");
  const size_t link = 10 + 8 * 12;
  const std::string directory = stack.substr(8, link - 4);
  stack.replace(link, 4, little<uint32_t>(128)).replace(128, directory.size(), directory);
  put("a.tif", stack);
  put("b.png", with_png_chunk(png_file(1, 1, {1}), "acTL" + packed<uint32_t>({2, 0}, true)));
  load();
  EXPECT_THAT(notices, HasSubstr("a.tif and 1 more: only the first page or frame"));
}

TEST_F(ImageFile, AHarmlessFlawInAJpegHidesNoDamage) {
  std::vector<int> noise(256);
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = i * i * 7 % 251;
  std::string jpeg = jpeg_file(16, noise);
  const std::vector<int> whole = levels(load("a.jpg", jpeg).all);
  const auto changed = [&](size_t from_end, size_t removed, const std::string& added) {
    return std::string(jpeg).replace(jpeg.size() - from_end, removed, added);
  };
  for (int flaws = 0; flaws < 2; ++flaws) {
    EXPECT_EQ(levels(load("a.jpg", changed(2, 0, std::string(100, '\0'))).all), whole);
    EXPECT_REFUSED(load("a.jpg", changed(200, 100, "")), "damaged");
    EXPECT_REFUSED(load("a.jpg", changed(8, 6, "")), "damaged") << "in the last rows";
    EXPECT_REFUSED(load("a.jpg", changed(200, 0, jpeg.substr(jpeg.size() - 300, 100))), "damaged");
    jpeg.insert(jpeg.find("\xff\xdb"), 40, 'x');
  }
}

}  // namespace
}  // namespace ddpm::test

#endif
