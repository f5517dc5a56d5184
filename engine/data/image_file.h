// Decoding one image file through libvips.
#pragma once

#include <optional>
#include <vector>

#include "engine/data/dataset.h"
#include "engine/data/tree.h"
#include "engine/data/value_range.h"
#include "engine/image_shape.h"
#include "engine/io/file.h"

namespace ddpm {

inline constexpr int64_t max_file_pixels = int64_t{1} << 28;

struct ImageFileHeader {
  ImageShape shape;  // upright, with 1 or 3 channels: alpha is not counted
  NumberFormat format;
  bool may_be_grey = false;  // BMP and WebP have no way to say so: only their pixels tell
  bool has_more_pages = false, has_unused_band = false;
};

struct Decoding {
  // Without it, integers span their type and floats span [0, 1].
  std::optional<ValueRange> range = std::nullopt;
  bool is_over_black = false;  // where it is transparent; otherwise over white
  bool is_mask = false;        // so its values are no colours
  DataRules rules = {newest_data_rules};
  std::string range_option = std::string();  // by which a user gives `range`, if there is one
};

struct DecodedImage {
  std::vector<float> values;  // in [−1, 1], unless the range has no ends
  ValueRange range;           // that they were read with
  Extremes seen;              // as stored
  bool has_unusable_profile = false;
};

// No fault of the file's.
class ImageTooLargeForMemory : public Error {
 public:
  using Error::Error;
};

// Reads no pixels.
ImageFileHeader read_image_header(const TreeFile& file, DataRules rules);

// Upright, and fitted to `shape`. A file that decodes only in part is refused.
DecodedImage decode_image_file(const TreeFile& file, ImageShape shape, const Decoding& decoding);

}  // namespace ddpm
