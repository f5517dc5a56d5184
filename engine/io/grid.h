// Laying images out as tiles of one picture.
#pragma once

#include <cstdint>
#include <span>

#include "engine/io/images.h"

namespace ddpm {

// round(255·clamp(x/2 + 0.5, 0, 1)). NaN is black.
uint8_t to_pixel(float value);

class ImageGrid {
 public:
  // `columns` 0 makes it about square. Small images are enlarged. Refuses one that is too large.
  ImageGrid(ImageShape image, int64_t count, int columns);

  ImageShape shape() const { return shape_; }
  Picture blank_picture() const;
  void draw(int64_t index, std::span<const float> image, Picture& picture) const;

 private:
  ImageShape image_, shape_;
  int tiles_per_image_ = 1, columns_ = 1, zoom_ = 1;
};

}  // namespace ddpm
