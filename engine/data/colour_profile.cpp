#include "engine/data/colour_profile.h"

#ifdef DDPM_WITH_VIPS

#include <lcms2.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

namespace ddpm {
namespace {

using IccProfile = std::unique_ptr<void, cmsBool (*)(cmsHPROFILE)>;

IccProfile srgb_profile(bool is_grey) {
  IccProfile rgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  if (!is_grey) return rgb;
  const auto* curve = static_cast<const cmsToneCurve*>(cmsReadTag(rgb.get(), cmsSigGreenTRCTag));
  return {cmsCreateGrayProfile(cmsD50_xyY(), curve), cmsCloseProfile};
}

// Null if there can be none.
std::shared_ptr<void> transform_to_srgb(const IccProfile& from, int bands, NumberFormat format) {
  const int channels = bands < 3 ? 1 : 3;
  const cmsUInt32Number layout = COLORSPACE_SH(channels == 1 ? PT_GRAY : PT_RGB) |
                                 CHANNELS_SH(channels) | EXTRA_SH(bands - channels) |
                                 BYTES_SH(format.bytes % 8) | FLOAT_SH(format.is_float() ? 1 : 0);
  // Its shortcuts for 16 bits are coarse in the dark.
  void* transform =
      cmsCreateTransform(from.get(), layout, srgb_profile(channels == 1).get(), layout,
                         INTENT_PERCEPTUAL, format.bytes > 1 ? cmsFLAGS_NOOPTIMIZE : 0);
  if (transform == nullptr) return nullptr;
  return {transform, cmsDeleteTransform};
}

// The many profiles of sRGB differ by a level or two, which is no reason to touch a pixel.
bool changes_colours(void* transform, int channels) {
  constexpr int step = 15, levels = 255 / step + 1, slack = 2;
  std::vector<uint8_t> before;
  for (int i = 0; i < levels * levels * levels; ++i) {
    for (const int level : {i % levels, i / levels % levels, i / levels / levels}) {
      before.push_back(level * step);
    }
  }
  std::vector<uint8_t> after = before;
  cmsDoTransform(transform, before.data(), after.data(), before.size() / channels);
  return !std::equal(before.begin(), before.end(), after.begin(),
                     [](int a, int b) { return std::abs(a - b) <= slack; });
}

}  // namespace

std::shared_ptr<const ColourConversion> ColourConversion::find(std::string_view profile, int bands,
                                                               NumberFormat format) {
  constexpr size_t most_kept = 32;
  static std::map<std::tuple<std::string, int, int>, std::shared_ptr<const ColourConversion>> known;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (known.size() > most_kept) known.clear();
  auto& conversion = known[std::tuple(std::string(profile), bands, format.bytes)];
  if (!conversion) conversion = std::make_shared<const ColourConversion>(profile, bands, format);
  return conversion;
}

ColourConversion::ColourConversion(std::string_view profile, int bands, NumberFormat format)
    : pixel_bytes_(size_t{1} * bands * format.bytes) {
  const IccProfile from(cmsOpenProfileFromMem(profile.data(), profile.size()), cmsCloseProfile);
  const int channels = bands < 3 ? 1 : 3;
  const auto probe = from ? transform_to_srgb(from, channels, NumberFormat()) : nullptr;
  is_usable_ = probe != nullptr;
  if (probe && changes_colours(probe.get(), channels)) {
    transform_ = transform_to_srgb(from, bands, format);
  }
}

void ColourConversion::apply(std::span<std::byte> pixels) const {
  cmsDoTransform(transform_.get(), pixels.data(), pixels.data(), pixels.size() / pixel_bytes_);
}

}  // namespace ddpm

#endif
