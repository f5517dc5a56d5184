#pragma once

#include <cstdint>

namespace ddpm {

// Images are laid out [height, width, channels] everywhere inside the library.
struct ImageShape {
  int height = 0, width = 0, channels = 0;

  int64_t values() const { return int64_t{height} * width * channels; }
  bool operator==(const ImageShape&) const = default;
};

}  // namespace ddpm
