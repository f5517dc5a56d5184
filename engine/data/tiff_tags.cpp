#include "engine/data/tiff_tags.h"

#ifdef DDPM_WITH_VIPS

#include <tiffio.h>

#include <algorithm>
#include <memory>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

using TiffHandle = std::unique_ptr<TIFF, void (*)(TIFF*)>;

struct TiffInMemory {
  std::string_view bytes;
  toff_t at = 0;

  static TiffInMemory& of(thandle_t state) { return *static_cast<TiffInMemory*>(state); }

  TIFF* open(const Path& name) {
    const auto read = [](thandle_t state, void* to, tmsize_t length) {
      TiffInMemory& self = of(state);
      const size_t got =
          self.bytes.copy(static_cast<char*>(to), length, std::min(self.at, self.bytes.size()));
      self.at += got;
      return static_cast<tmsize_t>(got);
    };
    const auto seek = [](thandle_t state, toff_t offset, int from) {
      TiffInMemory& self = of(state);
      return self.at = offset + (from == SEEK_CUR   ? self.at
                                 : from == SEEK_END ? self.bytes.size()
                                                    : 0);
    };
    return TIFFClientOpen(
        name.c_str(), "rm", this, read, [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; },
        seek, [](thandle_t) { return 0; },
        [](thandle_t state) -> toff_t { return of(state).bytes.size(); }, nullptr, nullptr);
  }
};

uint16_t tag_of(const TiffHandle& tiff, uint32_t tag, uint16_t absent) {
  TIFFGetField(tiff.get(), tag, &absent);
  return absent;
}

bool has_usual_colours(const TiffHandle& tiff) {
  switch (tag_of(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK)) {
    case PHOTOMETRIC_MINISWHITE:
    case PHOTOMETRIC_MINISBLACK:
    case PHOTOMETRIC_RGB:
    case PHOTOMETRIC_PALETTE:
    case PHOTOMETRIC_CIELAB:
      return true;
    case PHOTOMETRIC_SEPARATED:
      return tag_of(tiff, TIFFTAG_INKSET, INKSET_CMYK) == INKSET_CMYK;
    case PHOTOMETRIC_YCBCR:  // libjpeg converts it
      return tag_of(tiff, TIFFTAG_COMPRESSION, COMPRESSION_NONE) == COMPRESSION_JPEG;
    default:
      return false;
  }
}

}  // namespace

bool tiff_has_alpha(const TreeFile& file) {
  TiffInMemory memory = {file.bytes.value_or("")};
  const TiffHandle tiff(file.bytes ? memory.open(file.path) : TIFFOpen(file.path.c_str(), "rm"),
                        TIFFClose);
  DDPM_REQUIRE(tiff, "{} is cut short or damaged", shown(file.path));
  DDPM_REQUIRE(has_usual_colours(tiff),
               "{} holds {}, which is not read; convert it to an RGB TIFF or to PNG",
               shown(file.path),
               tag_of(tiff, TIFFTAG_PHOTOMETRIC, 0) == PHOTOMETRIC_YCBCR
                   ? "YCbCr without JPEG compression"
                   : "a rare kind of colour, such as a camera's raw values");
  uint16_t count = 0;
  const uint16_t* kinds = nullptr;
  TIFFGetField(tiff.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
  return count > 0 && kinds[count - 1] != EXTRASAMPLE_UNSPECIFIED;
}

}  // namespace ddpm

#endif
