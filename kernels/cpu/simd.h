// The widest vector of floats that the target has, through the vector extension of GCC and clang.
#pragma once

#ifdef __AVX512F__
#include <immintrin.h>
#endif

#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/core/dtype.h"

#define DDPM_INLINE inline __attribute__((always_inline))
// Arrays of vectors stay in registers only when the loops over them are unrolled.
#ifdef __SANITIZE_ADDRESS__
#define DDPM_UNROLL_FULLY  // checking every unrolled access would take minutes to compile
#else
#define DDPM_UNROLL_FULLY _Pragma("GCC unroll 16")
#endif

namespace ddpm::cpu {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kVectorRegisters = 32;
#elif defined(__AVX__)
constexpr int kLanes = 8, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kVectorRegisters = 32;
#else
constexpr int kLanes = 4, kVectorRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

// A lane count that the compiler knows to be full.
using AllLanes = std::integral_constant<int, kLanes>;

// Lanes past `count` are zero.
template <class T, class Count = AllLanes>
DDPM_INLINE Floats load_lanes(const T* from, Count count = {}) {
  Floats values{};
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Count, AllLanes>) {
    std::memcpy(&values, from, sizeof values);
  } else {
#ifdef __AVX512F__
    if constexpr (std::is_same_v<T, float>) return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#endif
    for (int lane = 0; lane < count; ++lane) values[lane] = static_cast<float>(from[lane]);
  }
  return values;
}

template <class T, class Count = AllLanes>
DDPM_INLINE void store_lanes(T* to, Floats values, Count count = {}) {
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Count, AllLanes>) {
    std::memcpy(to, &values, sizeof values);
  } else {
#ifdef __AVX512F__
    if constexpr (std::is_same_v<T, float>)
      return _mm512_mask_storeu_ps(to, (1U << count) - 1, values);
#endif
    for (int lane = 0; lane < count; ++lane) to[lane] = static_cast<T>(values[lane]);
  }
}

// Calls `use(first, count)` for each vector of `total` values: full ones, then what is left.
template <class Use>
DDPM_INLINE void for_each_vector(int64_t total, const Use& use) {
  int64_t first = 0;
  for (; first + kLanes <= total; first += kLanes) use(first, AllLanes{});
  if (first < total) use(first, static_cast<int>(total - first));
}

// a[first], b[first], a[first + 1], b[first + 1], ...
template <int first, int... lane>
DDPM_INLINE Floats interleave(Floats a, Floats b, std::integer_sequence<int, lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (first + lane / 2 + lane % 2 * kLanes)...);
}

// Interleaving the two halves rotates the bits of (row, lane) by one; log₂ rounds swap them.
DDPM_INLINE void transpose(std::array<Floats, kLanes>& rows) {
  constexpr int kHalf = kLanes / 2;
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>{};
  for (int round = 1; round < kLanes; round *= 2) {
    const std::array<Floats, kLanes> old = rows;
    DDPM_UNROLL_FULLY
    for (int i = 0; i < kHalf; ++i) {
      rows[2 * i] = interleave<0>(old[i], old[i + kHalf], lanes);
      rows[2 * i + 1] = interleave<kHalf>(old[i], old[i + kHalf], lanes);
    }
  }
}

}  // namespace ddpm::cpu
