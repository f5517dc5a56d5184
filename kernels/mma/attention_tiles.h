// What both passes of the fused attention are made of.
//
// A block owns 16 tokens of one head for each of its warps, and walks over all tokens 32 at a step.
// A step's 16 × 32 scores live only in a warp's registers. Heads narrower than kWidth are padded
// with zeros.
#pragma once

#include "kernels/mma/result.h"
#include "kernels/mma/tile.h"
#include "kernels/nn/attention.h"

namespace ddpm::mma {

constexpr int kStepTokens = 32;
constexpr float kLog2E = 1.44269504F;

DDPM_DEVICE float power_of_two(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// Own tokens down, and the step's across.
using Scores = Sums[kStepTokens / 16];

template <int kWidth, int kWarps>
struct HeadBlock {
  static constexpr int kBlockThreads = kWarps * kWarp, kOwnTokens = 16 * kWarps;
  using Own = Tile<kOwnTokens, kWidth>;
  using Other = Tile<kStepTokens, kWidth>;
  using Staging = Strip<lesser(kWidth, 64)>;
  using Mixture = Sums[kWidth / 16];

  const kernels::AttentionShape& shape;
  int image, head, first_token;

  static unsigned blocks(const kernels::AttentionShape& of) {
    return of.batch * of.heads * ceil_div(of.tokens, kOwnTokens);
  }
  static size_t shared_bytes(int own_tiles) {
    return greater((own_tiles * Own::kSize + 2 * Other::kSize) * sizeof(Half),
                   kWarps * Staging::kFloats * sizeof(float));
  }

  DDPM_DEVICE HeadBlock(const kernels::AttentionShape& of, unsigned index) : shape(of) {
    const unsigned in_a_head = ceil_div(of.tokens, kOwnTokens);
    first_token = index % in_a_head * kOwnTokens;
    head = index / in_a_head % of.heads;
    image = index / in_a_head / of.heads;
  }

  DDPM_DEVICE int own_token(int row) const { return first_token + 16 * warp() + row; }
  // In an array with one value for each token and head.
  DDPM_DEVICE int statistic_at(int token) const {
    return (image * shape.tokens + token) * shape.heads + head;
  }
  DDPM_DEVICE int offset_of(int token, int stride) const {
    return (image * shape.tokens + token) * stride + head * shape.width;
  }

  DDPM_DEVICE Dense head_of(const void* tensor, int stride) const {
    return {static_cast<const Half*>(tensor) + offset_of(0, stride), shape.tokens, shape.width,
            stride, shape.width % kChunk == 0};
  }

  template <class Tile>
  DDPM_DEVICE static void fetch(Tile tile, const Dense& source, int token) {
    // Turing copies through registers, of which it can spare only a few.
    if (kIsTuring && source.is_packed) {
#pragma unroll 2
      for (unsigned i = threadIdx.x; i < Tile::kSize / kChunk; i += kBlockThreads) {
        const unsigned row = i / Tile::kChunks, chunk = i % Tile::kChunks;
        store_chunk(tile.chunk(row, chunk), source.at(token + row, chunk * kChunk).read_chunk());
      }
      return;
    }
    TileCopy<Tile, kBlockThreads>().start(tile, source, token, 0);
    commit_copies();
  }

  // scores = own · otherᵀ
  DDPM_DEVICE void compare(Scores& scores, Own own, Other other) const {
    for (Sums& block : scores) block = {};
    with_half_type(shape.type, [&](auto half) {
    // Unrolled further, the widest heads' loads run so far ahead that Turing spills.
#pragma unroll(kIsTuring ? 2 : 16)
      for (int k = 0; k < kWidth; k += 16) {
        const Fragment a = own.template fragment<Side::left, false>(16 * warp(), k);
#pragma unroll
        for (int j = 0; j < kStepTokens / 16; ++j) {
          const Fragment b = other.template fragment<Side::right, false>(16 * j, k);
          multiply_add<decltype(half)>(scores[j], a, b);
        }
      }
    });
  }

  // mixture += weights · other
  DDPM_DEVICE void mix(Mixture& mixture, const Scores& weights, Other other) const {
    with_half_type(shape.type, [&](auto half) {
      using T = decltype(half);
#pragma unroll
      for (int k = 0; k < kStepTokens / 16; ++k) {
        const Fragment a = weights[k].as_left_operand<T>();
#pragma unroll
        for (int j = 0; j < kWidth / 16; ++j) {
          multiply_add<T>(mixture[j], a,
                          other.template fragment<Side::right, true>(16 * j, 16 * k));
        }
      }
    });
  }

  DDPM_DEVICE void write(const Mixture& mixture, float factor, void* tensor, int stride,
                         Half* shared) const {
    await_copies<0>();  // the tiles' memory is free
    const Staging strip = {reinterpret_cast<float*>(shared) + warp() * Staging::kFloats};
    const Result result = {{tensor, shape.type}, shape.width, shape.width % kChunk == 0, factor};
#pragma unroll
    for (int column = 0; column < kWidth; column += 64) {
      strip.drain(mixture + column / 16, result, column, [&](int row) {
        return own_token(row) < shape.tokens ? offset_of(own_token(row), stride) : -1;
      });
    }
  }
};

// Calls `use` with the least compiled width that holds the head, as an integral_constant.
template <class Use>
void with_padded_width(int width, Use&& use) {
  if (width <= 32) return use(std::integral_constant<int, 32>());
  if (width <= 64) return use(std::integral_constant<int, 64>());
  if (width <= 128) return use(std::integral_constant<int, 128>());
  use(std::integral_constant<int, 256>());
}

template <class Args>
void launch_heads(Device& device, void (*kernel)(Args), unsigned blocks, int threads,
                  size_t shared_bytes, const Args& args) {
  auto* stream = static_cast<cudaStream_t>(device.stream());
  detail::check_launch(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                            static_cast<int>(shared_bytes)));
  kernel<<<blocks, threads, shared_bytes, stream>>>(args);
  detail::check_launch(cudaGetLastError());
}

}  // namespace ddpm::mma
