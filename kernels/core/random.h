// Random numbers without state. Each is Philox of (seed, step, stream, image, element), never of
// the thread, batch or rank. So a dropout mask can be drawn again, and resuming, the batch size and
// the number of GPUs leave the noise as it is.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "kernels/core/pack.h"
#include "kernels/core/portable.h"

#define R123_USE_SSE 0  // nothing here needs it, and its headers are slow to compile
#define R123_USE_AES_NI 0
#ifdef __CUDACC__
#define R123_CUDA_DEVICE __host__ __device__
#endif
#include <Random123/philox.h>

namespace ddpm {

// The four words that Philox makes at once.
struct RandomBits {
  uint32_t word[4];
};

// The numbers of one image, in one stream, at one step.
struct Random {
  uint64_t seed;
  uint32_t step, stream, image;

  DDPM_BOTH RandomBits bits(uint32_t draw) const {
    const philox4x32_ctr_t counter = {{draw, image, step, stream}};
    const philox4x32_key_t key = {{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)}};
    const philox4x32_ctr_t out = philox4x32_R(10, counter, key);
    return {{out.v[0], out.v[1], out.v[2], out.v[3]}};
  }

  // In (0, 1].
  DDPM_BOTH static float unit(uint32_t word) {
    return static_cast<float>(word) * 0x1p-32F + 0x1p-33F;
  }

  // In [0, n).
  DDPM_BOTH static uint32_t below(uint32_t word, uint32_t n) {
    return static_cast<uint32_t>((uint64_t{word} * n) >> 32);
  }

  // N(0, 1) for the V elements from `first`, a multiple of V. V is 1 or a multiple of 4.
  template <int V>
  DDPM_BOTH Pack<V> normal(uint32_t first) const {
    Pack<V> z;
    if constexpr (V == 1) {
      const Pack<4> four = normal<4>(first / 4 * 4);
      const uint32_t which = first % 4;
      z[0] = which == 0 ? four[0] : which == 1 ? four[1] : which == 2 ? four[2] : four[3];
    } else {
      for (int i = 0; i < V; i += 4) {
        const RandomBits drawn = bits((first + i) / 4);
        box_muller(drawn.word[0], drawn.word[1], z[i], z[i + 1]);
        box_muller(drawn.word[2], drawn.word[3], z[i + 2], z[i + 3]);
      }
    }
    return z;
  }

  // On the host: the same values as `normal` gives a kernel.
  void fill_normal(std::span<float> values) const {
    for (size_t first = 0; first < values.size(); first += 4) {
      const Pack<4> z = normal<4>(static_cast<uint32_t>(first));
      for (size_t i = first; i < lesser(first + 4, values.size()); ++i) values[i] = z[i % 4];
    }
  }

 private:
  DDPM_BOTH static void box_muller(uint32_t a, uint32_t b, float& first, float& second) {
    const float angle = 6.28318531F * (unit(b) - 0.5F);
#ifdef __CUDA_ARCH__
    // The hardware's logarithm is good to 2⁻²² absolutely, which is not enough next to 1. There a
    // series takes over. Both are a few instructions, where logf and sqrtf are forty.
    const float u = unit(a), d = 1 - u;
    float log2_u, radius;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(log2_u) : "f"(u));
    const float series = d * (2 + d * (1 + d * (2.0F / 3 + d * 0.5F)));
    asm("sqrt.approx.ftz.f32 %0, %1;"
        : "=f"(radius)
        : "f"(d < 0x1p-5F ? series : -1.38629436F * log2_u));
    first = radius * __cosf(angle);  // good to 2⁻²¹ on [−π, π]
    second = radius * __sinf(angle);
#else
    const float radius = sqrtf(-2 * logf(unit(a)));
    first = radius * cosf(angle);
    second = radius * sinf(angle);
#endif
  }
};

// What changes between replays of a program. It lives on the device: a graph freezes host values.
struct Clock {
  uint32_t step;
  uint32_t first_image;
};

struct RandomKey {
  uint64_t seed = 0;
  const Clock* clock = nullptr;
  uint32_t stream = 0;
  uint32_t image_offset = 0;  // of this launch's first image within the global batch

  DDPM_BOTH uint32_t global_image(int image) const {
    return clock->first_image + image_offset + image;
  }
  DDPM_BOTH Random of_image(int image, uint32_t next_stream = 0) const {
    return {seed, clock->step, stream + next_stream, global_image(image)};
  }
};

// Each element draws 16 bits and is dropped if they are below the threshold.
struct Dropout {
  RandomKey key;
  uint32_t threshold = 0;

  static uint32_t threshold_for(double rate) {
    return lesser(static_cast<uint32_t>(std::lround(rate * 65536)), 65535U);
  }

  DDPM_BOTH float kept_factor() const { return 65536.0F / static_cast<float>(65536 - threshold); }

  // Bit i says whether factor i is not 0.
  DDPM_BOTH static uint8_t kept_bits(const Pack<kPack>& of_factors) {
    uint32_t bits = 0;
    DDPM_UNROLL_ON_GPU
    for (int i = 0; i < kPack; ++i) bits |= of_factors[i] != 0 ? 1U << i : 0;
    return static_cast<uint8_t>(bits);
  }

  // 0 or 1/(1 − rate), for the V elements from `first`, a multiple of V. V is 1 or kPack.
  template <int V>
  DDPM_BOTH Pack<V> factors(const Random& random, uint32_t first) const {
    const RandomBits drawn = random.bits(first / kPack);
    const float kept = kept_factor();
    return pack_of<V>([&](int i) {
      const uint32_t slot = V == kPack ? i : first % kPack;
      return ((drawn.word[slot / 2] >> (slot % 2 * 16)) & 0xffffU) < threshold ? 0.0F : kept;
    });
  }
};

// The `position`-th entry of an endless sequence of shuffles of [0, count), computed on its own.
// A Feistel network permutes the next power of four; repeating it until the result is in range
// leaves a permutation of the range.
DDPM_BOTH uint32_t shuffled_index(uint64_t seed, uint32_t stream, uint64_t position,
                                  uint32_t count) {
  const auto epoch = static_cast<uint32_t>(position / count);
  int half_bits = 2;
  while ((uint64_t{1} << (2 * half_bits)) < count) ++half_bits;
  const uint32_t mask = (1U << half_bits) - 1;
  auto index = static_cast<uint32_t>(position % count);
  do {
    uint32_t left = index >> half_bits, right = index & mask;
    for (uint32_t round = 0; round < 6; ++round) {
      const uint32_t mixed = left ^ (Random{seed, epoch, stream, round}.bits(right).word[0] & mask);
      left = right;
      right = mixed;
    }
    index = left << half_bits | right;
  } while (index >= count);
  return index;
}

}  // namespace ddpm
