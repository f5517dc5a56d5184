#pragma once

#include <cstdint>
#include <vector>

namespace ddpm {

// Images are laid out [height, width, channels] everywhere inside the library.
struct ImageShape {
  int height = 0, width = 0, channels = 0;

  int64_t values() const { return int64_t{height} * width * channels; }
  bool operator==(const ImageShape&) const = default;
};

// Floats, with −1 for black and +1 for white.
struct Images {
  ImageShape shape;
  std::vector<float> values = std::vector<float>();

  int64_t count() const { return static_cast<int64_t>(values.size()) / shape.values(); }
};

}  // namespace ddpm
