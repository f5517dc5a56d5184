#include "engine/io/grid.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/check.h"
#include "kernels/core/portable.h"

namespace ddpm {
namespace {

constexpr int grid_gap = 2;
constexpr double max_grid_side = 65535;  // GIF's limit
constexpr double max_grid_pixels = 1 << 26;
// Small images are enlarged until they are easy to see, as long as the grid still fits a screen.
constexpr int wanted_tile_side = 96;
constexpr double max_enlarged_side = 2048;

}  // namespace

uint8_t to_pixel(float value) {
  const float unit = value / 2 + 0.5F;
  return unit > 0 ? static_cast<uint8_t>(std::rint(255 * std::min(unit, 1.0F))) : 0;
}

ImageGrid::ImageGrid(ImageShape image, int64_t count, int columns) : image_(image) {
  DDPM_REQUIRE(count > 0 && image.values() > 0, "a grid needs at least one image");
  DDPM_REQUIRE(columns >= 0, "a grid cannot have {} columns", columns);
  const bool colour = image.channels == 3;
  tiles_per_image_ = colour ? 1 : image.channels;
  const auto total = static_cast<double>(count);
  const double across = columns > 0 ? std::min<double>(columns, total)
                                    : std::ceil(std::sqrt(total / tiles_per_image_));
  const double tiles_across = across * tiles_per_image_, tiles_down = std::ceil(total / across);
  const double room = std::min((max_enlarged_side / tiles_across - grid_gap) / image.width,
                               (max_enlarged_side / tiles_down - grid_gap) / image.height);
  zoom_ = std::clamp(static_cast<int>(room), 1,
                     ceil_div(wanted_tile_side, std::max(image.height, image.width)));
  const double width = tiles_across * (zoom_ * image.width + grid_gap) - grid_gap;
  const double height = tiles_down * (zoom_ * image.height + grid_gap) - grid_gap;
  DDPM_REQUIRE(std::max(width, height) <= max_grid_side && width * height <= max_grid_pixels,
               "a grid of {} images would be {}x{} pixels, and the limits are {} a side and {} in "
               "all; ask for fewer images, or write them to x.npz, x.npy or a folder/",
               count, height, width, max_grid_side, max_grid_pixels);
  columns_ = static_cast<int>(across);
  shape_ = {static_cast<int>(height), static_cast<int>(width), colour ? 3 : 1};
}

Picture ImageGrid::blank_picture() const {
  return {shape_, std::vector<uint8_t>(shape_.values(), 255)};
}

void ImageGrid::draw(int64_t index, std::span<const float> image, Picture& picture) const {
  const int height = zoom_ * image_.height, width = zoom_ * image_.width;
  const int64_t top = index / columns_ * (height + grid_gap);
  for (int tile = 0; tile < tiles_per_image_; ++tile) {
    const int64_t left = (index % columns_ * tiles_per_image_ + tile) * (width + grid_gap);
    for (int64_t y = 0; y < height; ++y) {
      const float* from = &image[y / zoom_ * image_.width * image_.channels + tile];
      uint8_t* to = &picture.pixels[((top + y) * shape_.width + left) * shape_.channels];
      for (int x = 0; x < width; ++x) {
        const float* pixel = from + int64_t{x} / zoom_ * image_.channels;
        to = std::transform(pixel, pixel + shape_.channels, to, to_pixel);
      }
    }
  }
}

std::vector<float> mirrored(std::vector<float> images, ImageShape shape) {
  const int64_t row_values = int64_t{shape.width} * shape.channels;
  for (auto row = images.begin(); row != images.end(); row += row_values) {
    for (int64_t x = 0; x < shape.width / 2; ++x) {
      std::swap_ranges(row + x * shape.channels, row + (x + 1) * shape.channels,
                       row + (shape.width - 1 - x) * shape.channels);
    }
  }
  return images;
}

Picture make_grid(const Images& images, int columns) {
  const int64_t values = images.shape.values();
  const ImageGrid grid(images.shape, values > 0 ? images.count() : 0, columns);
  Picture picture = grid.blank_picture();
  for (int64_t i = 0; i < images.count(); ++i) {
    grid.draw(i, std::span(images.values).subspan(i * values, values), picture);
  }
  return picture;
}

Picture side_by_side(const std::vector<Images>& sets) {
  const auto is_colour = [](const Images& set) { return set.shape.channels == 3; };
  Images tiles = {sets.at(0).shape};
  tiles.shape.channels = std::ranges::any_of(sets, is_colour) ? 3 : 1;
  for (int64_t row = 0; row < sets[0].count(); ++row) {
    for (const Images& set : sets) {
      const auto image =
          std::span(set.values).subspan(row * set.shape.values(), set.shape.values());
      if (is_colour(set)) tiles.values.insert(tiles.values.end(), image.begin(), image.end());
      for (int channel = 0; channel < set.shape.channels && !is_colour(set); ++channel) {
        for (size_t i = channel; i < image.size(); i += set.shape.channels)
          tiles.values.insert(tiles.values.end(), tiles.shape.channels, image[i]);
      }
    }
  }
  return make_grid(tiles, static_cast<int>(tiles.count() / sets[0].count()));
}

}  // namespace ddpm
