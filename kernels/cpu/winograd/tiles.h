// Cutting images into tiles, and how transformed tiles and filters lie in memory.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/cpu/tasks.h"
#include "kernels/cpu/winograd/transforms.h"

namespace ddpm::cpu::winograd {

// One matrix for each of the 36 positions. Rows are channels, padded with zeros to whole vectors.
struct PositionMatrices {
  int64_t row_stride = 0, position_stride = 0;

  PositionMatrices() = default;
  PositionMatrices(int64_t rows, int64_t channels)
      : row_stride(round_up(channels, kVectorWidth)), position_stride(spread(rows * row_stride)) {}

  int64_t floats() const { return kPositions * position_stride; }
  int64_t offset(int i, int j) const { return (i * kTileInputs + j) * position_stride; }

 private:
  // A transform touches all 36 matrices at once. An odd number of cache lines between them keeps
  // them from competing for the same few sets of the cache.
  static int64_t spread(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }
};

// A batch of NHWC images.
struct Images {
  int height, width, channels;
};

struct TileCorner {
  int64_t image;
  int top, left;
};

// The tiles that cover a convolution's output.
struct TileGrid {
  int rows, columns;
  int64_t count;

  TileGrid(int batch, const Images& output)
      : rows(ceil_div(output.height, kTileOutputs)),
        columns(ceil_div(output.width, kTileOutputs)),
        count(int64_t{batch} * rows * columns) {}

  TileCorner corner(int64_t tile) const {
    return {tile / columns / rows, static_cast<int>(tile / columns % rows) * kTileOutputs,
            static_cast<int>(tile % columns) * kTileOutputs};
  }

  // The rows of pixels, in `images`, from `above` over the tiles' corners to `below` under them.
  template <class T>
  std::span<const std::byte> rows_under(const void* data, const Images& images, Range tiles,
                                        int above, int below) const {
    if (data == nullptr || tiles.size() <= 0) return {};
    const auto row_start = [&](const TileCorner& at, int down) {
      const int64_t row = at.image * images.height + std::clamp(at.top + down, 0, images.height);
      return static_cast<const T*>(data) + row * images.width * images.channels;
    };
    return std::as_bytes(
        std::span(row_start(corner(tiles.begin), -above), row_start(corner(tiles.end - 1), below)));
  }
};

// Transforms tiles of images. Each starts `padding` pixels above and left of its corner.
template <class T, class Transform>
class TileReader {
 public:
  TileReader(const TileGrid& grid, const Images& images, int padding)
      : grid_(grid), images_(images), padding_(padding), zeros_(images.channels, T(0.0F)) {}

  // Each tile becomes one row of every position's matrix, starting at `to`.
  void read(const void* images, Range tiles, Range channels, PositionMatrices layout,
            float* to) const {
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, to += layout.row_stride) {
      const Pixels pixels = find_pixels(static_cast<const T*>(images), tile);
      for_each_vector(channels.size(), [&, layout, to](int64_t first, auto filled) {
        const int64_t channel = channels.begin + first;
        transform_square<Transform>(
            [&](int i, int j) { return load_vector(pixels[i][j] + channel, filled); },
            [&](int i, int j, Floats value) {
              store_vector(to + layout.offset(i, j) + first, value);
            });
      });
    }
  }

  // The memory that `read` would touch.
  std::span<const std::byte> footprint(const void* images, Range tiles) const {
    return grid_.rows_under<T>(images, images_, tiles, padding_, Transform::kFrom - padding_);
  }

 private:
  using Pixels = std::array<std::array<const T*, Transform::kFrom>, Transform::kFrom>;

  // Pixels outside the image point at zeros, which keeps branches out of the transform.
  Pixels find_pixels(const T* images, int64_t tile) const {
    const TileCorner corner = grid_.corner(tile);
    Pixels pixels;
    for (int i = 0; i < Transform::kFrom; ++i) {
      for (int j = 0; j < Transform::kFrom; ++j) {
        const int y = corner.top + i - padding_;
        const int x = corner.left + j - padding_;
        const bool inside = y >= 0 && y < images_.height && x >= 0 && x < images_.width;
        const int64_t pixel = (corner.image * images_.height + y) * images_.width + x;
        pixels[i][j] = inside ? images + pixel * images_.channels : zeros_.data();
      }
    }
    return pixels;
  }

  TileGrid grid_;
  Images images_;
  int padding_;
  std::vector<T> zeros_;
};

}  // namespace ddpm::cpu::winograd
