// Decoding one image file through libvips.
#pragma once

#include <optional>
#include <vector>

#include "engine/data/value_range.h"
#include "engine/image_shape.h"
#include "engine/io/file.h"

namespace ddpm {

inline constexpr int64_t max_file_pixels = int64_t{1} << 28;

struct ImageFileHeader {
  ImageShape shape;  // upright, with 1 or 3 channels: alpha is not counted
  NumberFormat format;
  bool may_be_grey = false;  // BMP and WebP have no way to say so: only their pixels tell
};

// Reads no pixels.
ImageFileHeader read_image_header(const Path& path);

// Upright, over white, fitted to `shape`, as floats in [−1, 1]. Without a `range`, integers span
// their type and floats span [0, 1]. A file that decodes only in part is refused.
std::vector<float> decode_image_file(const Path& path, ImageShape shape,
                                     std::optional<ValueRange> range);

}  // namespace ddpm
