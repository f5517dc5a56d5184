#pragma once

#include "engine/data/dataset.h"

namespace ddpm::test {

// Class 0 is dark, and class 1 bright.
inline Data dark_and_bright(int count = 40) {
  std::vector<std::byte> pixels(count * 64);
  for (size_t i = 0; i < pixels.size(); ++i)
    pixels[i] = static_cast<std::byte>(40 + i / 64 % 2 * 160 + i * i % 17);
  Dataset images({8, 8, 1}, DType::u8, std::move(pixels));
  for (int i = 0; i < count; ++i) images.labels.push_back(i % 2);
  images.class_names = {"dark", "bright"};
  return {images, images, images.head(8)};
}

}  // namespace ddpm::test
