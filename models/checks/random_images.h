// Data of no meaning, for steps that are only timed or compared.
#pragma once

#include <random>

#include "engine/data/dataset.h"

namespace ddpm {

// All have the label 0. The channels of any conditions come as those of one second image.
inline Dataset random_images(ImageShape shape, int64_t count, uint64_t seed = 0,
                             int condition_channels = 0) {
  std::mt19937_64 random(seed);
  const auto draw = [&](int channels) {
    const ImageShape own = {shape.height, shape.width, channels};
    std::vector<std::byte> pixels(count * own.values());
    for (std::byte& pixel : pixels) pixel = static_cast<std::byte>(random());
    return Dataset(own, DType::u8, std::move(pixels));
  };
  Dataset images = draw(shape.channels);
  images.labels.resize(count);
  if (condition_channels > 0)
    images.condition = std::make_shared<Dataset>(draw(condition_channels));
  return images;
}

}  // namespace ddpm
