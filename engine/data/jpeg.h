// A JPEG's pixels, from libjpeg itself. It only warns where it fills a damaged file with grey, and
// libvips shows just the first warning, and none from the last rows.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "engine/image_shape.h"
#include "engine/io/file.h"

namespace ddpm {

struct JpegPixels {
  ImageShape shape;  // as stored, not upright. Four channels are CMYK.
  std::vector<std::byte> values;
};

// At 1/`shrink` of the size, which may be 1, 2, 4 or 8. Without `checks_all`, only a file that is
// cut short is refused. Only builds with libvips have this.
JpegPixels decode_jpeg(std::string_view bytes, const Path& path, int shrink, bool checks_all);

}  // namespace ddpm
