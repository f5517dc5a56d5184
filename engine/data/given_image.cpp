#include "engine/data/given_image.h"

#include <algorithm>
#include <cmath>

#include "engine/data/image_file.h"
#include "engine/data/source.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

DecodedImage decode_one(const Path& path, ImageShape shape, const Decoding& decoding = Decoding()) {
  DDPM_REQUIRE(shape.channels == 1 || shape.channels == 3,
               "{} cannot give {} channels: an image file is read as grey or RGB", shown(path),
               shape.channels);
  DDPM_REQUIRE(shape.height > 0 && shape.width > 0 && shape.values() <= max_image_values,
               "{} cannot be brought to {}x{} pixels", shown(path), shape.height, shape.width);
  return decode_image_file({path}, shape, decoding);
}

bool all_lie_in(const std::vector<float>& values, float low, float high) {
  return std::all_of(values.begin(), values.end(), [&](float x) { return x >= low && x <= high; });
}

}  // namespace

std::vector<float> load_image(const Path& path, ImageShape shape) {
  return decode_one(path, shape).values;
}

std::vector<float> load_given_image(const Path& path, ImageShape shape, const OnNotice& on_notice) {
  DecodedImage image = decode_one(path, shape);
  if (image.range.leaves_dark(image.seen)) {
    on_notice(fmt::format("the values of {} reach only {}, and white is {}, so it is nearly black",
                          shown(path), image.seen.greatest, image.range.high));
  }
  return std::move(image.values);
}

std::vector<float> load_mask(const Path& path, ImageShape shape, const OnNotice& on_notice) {
  const ImageShape grey = {shape.height, shape.width, 1};
  Decoding decoding = {.is_mask = true};
  DecodedImage image = decode_one(path, grey, decoding);
  if (image.range.leaves_dark(image.seen)) {
    decoding.range = ValueRange{0, image.seen.greatest};
    image = decode_one(path, grey, decoding);
  }
  if (all_lie_in(image.values, 0, INFINITY)) {
    decoding.is_over_black = true;
    DecodedImage over_black = decode_one(path, grey, decoding);
    if (!all_lie_in(over_black.values, -INFINITY, -0.99F)) image = std::move(over_black);
  }
  if (all_lie_in(image.values, 0, INFINITY)) {
    on_notice(fmt::format("the mask {} is white all over, so everything is redrawn", shown(path)));
  } else if (all_lie_in(image.values, -INFINITY, 0)) {
    on_notice(
        fmt::format("the mask {} is white nowhere, so little or nothing is redrawn", shown(path)));
  }
  std::vector<float> mask;
  for (const float value : image.values) {
    mask.insert(mask.end(), shape.channels, std::clamp(value / 2 + 0.5F, 0.0F, 1.0F));
  }
  return mask;
}

}  // namespace ddpm
