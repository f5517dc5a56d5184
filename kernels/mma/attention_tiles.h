// What both passes of the fused attention are made of. Tiles hold whole tokens of one head, and
// heads narrower than a tile are padded with zeros.
#pragma once

#include "kernels/core/attention.h"
#include "kernels/mma/axes.h"
#include "kernels/mma/warp_product.h"

namespace ddpm::mma {

constexpr float kLog2E = 1.44269504F;

DDPM_DEVICE float power_of_two(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// One head of one image.
struct Head {
  const kernels::AttentionShape& shape;
  int image, head;

  // In an array with one value for each token and head.
  DDPM_DEVICE int statistic_at(int token) const {
    return (image * shape.tokens + token) * shape.heads + head;
  }
  // Negative past the last token.
  DDPM_DEVICE int offset_of(int token, int stride) const {
    return token < shape.tokens ? (image * shape.tokens + token) * stride + head * shape.width : -1;
  }

  DDPM_DEVICE Dense of(const void* tensor, int stride) const {
    return {static_cast<const Half*>(tensor) + offset_of(0, stride), shape.tokens, shape.width,
            stride, shape.width % kChunk == 0};
  }

  // Writes a block's sums as the tokens from `first` on. `shared` must be free.
  template <class Product>
  DDPM_DEVICE void write(const Product& sums, void* tensor, int stride, int first,
                         Half* shared) const {
    const Result result = {{tensor, shape.type}, shape.width, shape.width % kChunk == 0};
    sums.write(shared, result, 0, [&](int row) { return offset_of(first + row, stride); });
  }
};

// Starts to copy the tokens from `first` on.
template <int kWarps, bool kPacked, class Tile>
DDPM_DEVICE void fetch_tokens(Tile tile, const Dense& source, int first) {
  // Turing copies through registers, of which it can spare only a few.
  if (kIsTuring && (kPacked || source.is_packed)) {
#pragma unroll 2
    for (unsigned i = thread_now(); i < Tile::kRows * Tile::kChunks; i += kWarps * kWarp) {
      const unsigned row = i / Tile::kChunks, chunk = i % Tile::kChunks;
      store_chunk(tile.chunk(row, chunk), source.at(first + row, chunk * kChunk).read_chunk());
    }
  } else {
    TileCopy<Tile, kWarps * kWarp, kPacked>().start(tile, source, first, 0);
    commit_copies();
  }
}

}  // namespace ddpm::mma
