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
constexpr int kVectorWidth = 16, kVectorRegisters = 32;
#elif defined(__AVX__)
constexpr int kVectorWidth = 8, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorWidth = 4, kVectorRegisters = 32;
#else
constexpr int kVectorWidth = 4, kVectorRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(kVectorWidth * sizeof(float))));

// A count that the compiler knows to be full.
using WholeVector = std::integral_constant<int, kVectorWidth>;

// Elements past `count` are zero.
template <class T, class Count = WholeVector>
DDPM_INLINE Floats load_vector(const T* from, Count count = {}) {
  Floats values{};
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Count, WholeVector>) {
    std::memcpy(&values, from, sizeof values);
  } else {
#ifdef __AVX512F__
    if constexpr (std::is_same_v<T, float>) return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#endif
    for (int element = 0; element < count; ++element)
      values[element] = static_cast<float>(from[element]);
  }
  return values;
}

template <class T, class Count = WholeVector>
DDPM_INLINE void store_vector(T* to, Floats values, Count count = {}) {
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Count, WholeVector>) {
    std::memcpy(to, &values, sizeof values);
  } else {
#ifdef __AVX512F__
    if constexpr (std::is_same_v<T, float>)
      return _mm512_mask_storeu_ps(to, (1U << count) - 1, values);
#endif
    for (int element = 0; element < count; ++element) to[element] = static_cast<T>(values[element]);
  }
}

// Calls `use(first, count)` for each vector of `total` values: full ones, then what is left.
template <class Use>
DDPM_INLINE void for_each_vector(int64_t total, const Use& use) {
  int64_t first = 0;
  for (; first + kVectorWidth <= total; first += kVectorWidth) use(first, WholeVector{});
  if (first < total) use(first, static_cast<int>(total - first));
}

// a[first], b[first], a[first + 1], b[first + 1], ...
template <int first, int... element>
DDPM_INLINE Floats interleave(Floats a, Floats b,
                              std::integer_sequence<int, element...> /*elements*/) {
  return __builtin_shufflevector(a, b, (first + element / 2 + element % 2 * kVectorWidth)...);
}

// Interleaving the two halves rotates the bits of (row, element) by one; log₂ rounds swap them.
DDPM_INLINE void transpose(std::array<Floats, kVectorWidth>& rows) {
  constexpr int kHalf = kVectorWidth / 2;
  constexpr auto elements = std::make_integer_sequence<int, kVectorWidth>{};
  for (int round = 1; round < kVectorWidth; round *= 2) {
    const std::array<Floats, kVectorWidth> old = rows;
    DDPM_UNROLL_FULLY
    for (int i = 0; i < kHalf; ++i) {
      rows[2 * i] = interleave<0>(old[i], old[i + kHalf], elements);
      rows[2 * i + 1] = interleave<kHalf>(old[i], old[i + kHalf], elements);
    }
  }
}

}  // namespace ddpm::cpu
