// Cutting images into tiles, and how transformed tiles and filters lie in memory.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/core/products.h"
#include "kernels/cpu/prefetcher.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/winograd/transforms.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {
namespace winograd {

// One matrix for each position of a transformed tile. Rows are padded with zeros to whole vectors.
template <class F>
struct PositionMatrices {
  int64_t row_stride = 0, position_stride = 0;

  PositionMatrices() = default;
  PositionMatrices(int64_t rows, int64_t columns)
      : row_stride(round_up(columns, kVectorWidth)), position_stride(spread(rows * row_stride)) {}

  int64_t floats() const { return F::kPositions * position_stride; }
  int64_t offset(int i, int j) const { return (i * F::kInputs + j) * position_stride; }

 private:
  // A transform touches all the matrices at once. An odd number of cache lines between them keeps
  // them from competing for the same few sets of the cache.
  static int64_t spread(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }
};

// Whether the problem's tiles lie so that F's `is_zero_if_upsampled` holds.
template <class F>
bool skips_zeros(const ConvProblem& problem) {
  return std::is_same_v<F, F23> && problem.x_is_upsampled && problem.shape.pad_before == 1 &&
         problem.pass != ConvPass::data_gradient;
}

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
  int side, rows, columns;
  int64_t count;

  TileGrid(int tile_side, int batch, const Images& output)
      : side(tile_side),
        rows(ceil_div(output.height, side)),
        columns(ceil_div(output.width, side)),
        count(int64_t{batch} * rows * columns) {}

  TileCorner corner(int64_t tile) const {
    return {tile / columns / rows, static_cast<int>(tile / columns % rows) * side,
            static_cast<int>(tile % columns) * side};
  }

  // The next tile's, without the divisions.
  TileCorner after(TileCorner at) const {
    if (at.left + side < columns * side) return {at.image, at.top, at.left + side};
    return at.top + side < rows * side ? TileCorner{at.image, at.top + side, 0}
                                       : TileCorner{at.image + 1, 0, 0};
  }

  // These channels of the pixels in `images` from `above` rows over the tiles' corners to `below`
  // under them. If the tiles are part of one row, it is only the pixels between their corners.
  template <class T>
  Footprint footprint(const void* data, const Images& images, Range tiles, Range channels,
                      int above, int below) const {
    if (data == nullptr || tiles.size() <= 0) return {};
    const TileCorner first = corner(tiles.begin), last = corner(tiles.end - 1);
    const auto row_of = [&](const TileCorner& at, int down) {
      return at.image * images.height + std::clamp(at.top + down, 0, images.height);
    };
    const int64_t top = row_of(first, -above), pixel_rows = row_of(last, below) - top;
    const int64_t pixel = images.channels * sizeof(T), row = images.width * pixel;
    const auto* start = static_cast<const std::byte*>(data) + top * row;
    if (channels.size() < images.channels) {
      return {start + channels.begin * sizeof(T), channels.size() * int64_t{sizeof(T)},
              pixel_rows * images.width, pixel};
    }
    if (tiles.size() >= columns) return {start, pixel_rows * row};
    const int left = lesser(first.left, images.width - 1);
    return {start + left * pixel,
            (lesser<int64_t>(tiles.size() * side + above, images.width - left)) * pixel,
            row_of(first, below) - top, row};
  }
};

// Transforms tiles of images. Each starts `padding` pixels above and left of its corner.
template <class T, class Word, class F, class Transform>
class TileReader {
 public:
  TileReader(const TileGrid& grid, const Images& images, int padding)
      : grid_(grid), images_(images), padding_(padding), zeros_(images.channels, T(0.0F)) {
    for (int at = 0; at < kPixels; ++at) {
      down_[at] = at / kSide - padding;
      across_[at] = at % kSide - padding;
      offsets_[at] = (down_[at] * images.width + across_[at]) * images.channels;
    }
  }

  // For a sum over channels. Each tile becomes one row of every position's matrix, from `to` on.
  void read_channels_as_words(const void* images, Range tiles, Range channels,
                              PositionMatrices<F> layout, float* to) const {
    TileCorner corner = grid_.corner(tiles.begin);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, to += layout.row_stride) {
      const Pixels pixels = find_pixels(images, corner);
      corner = grid_.after(corner);
      const auto transform = [&, layout, to](int64_t first, auto filled) DDPM_INLINE_LAMBDA {
        transform_to_words<Word, Transform>(
            [&](int term, int i, int j) DDPM_INLINE_LAMBDA {
              const T* pixel = pixels[i * kSide + j];
              return Word::term(Word::load(pixel + channels.begin + first, filled), term);
            },
            [&](int i, int j, Floats words) DDPM_INLINE_LAMBDA {
              store_vector(to + layout.offset(i, j) + first / Word::kTerms, words);
            });
      };
      for_each_vector<kVectorWidth * Word::kTerms>(channels.size(), transform);
    }
  }

  // For a sum over tiles. The tiles of one word become one row.
  void read_tiles_as_words(const void* images, Range tiles, Range channels,
                           PositionMatrices<F> layout, float* to) const {
    TileCorner corner = grid_.corner(tiles.begin);
    for (int64_t tile = tiles.begin; tile < tiles.end; to += layout.row_stride) {
      std::array<Pixels, Word::kTerms> pixels;
      for (Pixels& of_term : pixels) {
        if (tile++ < tiles.end) {
          of_term = find_pixels(images, corner);
        } else {
          of_term.fill(zeros_.data());
        }
        corner = grid_.after(corner);
      }
      for_each_vector(
          channels.size(), [&, layout, to](int64_t first, auto filled) DDPM_INLINE_LAMBDA {
            transform_to_words<Word, Transform>(
                [&](int term, int i, int j) DDPM_INLINE_LAMBDA {
                  return load_vector(pixels[term][i * kSide + j] + channels.begin + first, filled);
                },
                [&](int i, int j, Floats words)
                    DDPM_INLINE_LAMBDA { store_vector(to + layout.offset(i, j) + first, words); });
          });
    }
  }

  Footprint footprint(const void* images, Range tiles, Range channels) const {
    return grid_.footprint<T>(images, images_, tiles, channels, padding_, kSide - padding_);
  }

 private:
  static constexpr int kSide = Transform::kFrom, kPixels = kSide * kSide;
  using Pixels = std::array<const T*, kPixels>;

  // Pixels outside the image point at zeros, which keeps branches out of the transform.
  DDPM_INLINE Pixels find_pixels(const void* images, TileCorner corner) const {
    const int64_t height = images_.height, width = images_.width;
    const int64_t first =
        ((corner.image * height + corner.top) * width + corner.left) * images_.channels;
    const T* zeros = zeros_.data();
    Pixels pixels;
#pragma omp simd
    for (int at = 0; at < kPixels; ++at) {
      const int64_t y = corner.top + down_[at], x = corner.left + across_[at];
      const int64_t offset = first + offsets_[at];
      const bool inside = (y >= 0) & (y < height) & (x >= 0) & (x < width);
      pixels[at] = inside ? static_cast<const T*>(images) + offset : zeros;
    }
    return pixels;
  }

  TileGrid grid_;
  Images images_;
  int padding_;
  std::vector<T> zeros_;
  std::array<int64_t, kPixels> down_, across_, offsets_;  // of each pixel, from the corner
};

}  // namespace winograd
}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
