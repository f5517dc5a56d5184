// The widest vector of floats that the target has, through the vector extension of GCC and clang.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/core/dtype.h"

#define DDPM_INLINE inline __attribute__((always_inline))
#define DDPM_INLINE_LAMBDA __attribute__((always_inline))
// Arrays of vectors stay in registers only when the loops over them are unrolled.
#ifdef __SANITIZE_ADDRESS__
#define DDPM_UNROLL_FULLY  // checking every unrolled access would take minutes to compile
#else
#define DDPM_UNROLL_FULLY _Pragma("GCC unroll 16")
#endif

// plans/bf16_plans.cpp has a target of its own. What depends on the target lies in a namespace that
// is named after it, so that the linker cannot take one version for the other.
#ifdef DDPM_TARGET_IS_AVX512_BF16
#define DDPM_TARGET avx512_bf16
#else
#define DDPM_TARGET usual_target
#endif
#if defined(DDPM_TARGET_IS_AVX512_BF16) || (defined(__AVX512BW__) && defined(__AVX512VL__))
#define DDPM_AVX512
#endif

namespace ddpm::cpu {
inline namespace DDPM_TARGET {

#if defined(DDPM_AVX512)
constexpr int kVectorWidth = 16, kVectorRegisters = 32;
#elif defined(__AVX__)
constexpr int kVectorWidth = 8, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorWidth = 4, kVectorRegisters = 32;
#else
constexpr int kVectorWidth = 4, kVectorRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(kVectorWidth * sizeof(float))));

using Words = uint32_t __attribute__((vector_size(sizeof(Floats))));
using HalfWords = uint16_t __attribute__((vector_size(sizeof(Floats) / 2)));

// A count that the compiler knows to be full.
using WholeVector = std::integral_constant<int, kVectorWidth>;

// Subtracting zero changes no value, so the compiler leaves it out.
DDPM_INLINE Floats broadcast(float value) { return value - Floats{}; }

// The first `count` elements of a vector of any type, and zeros after them.
template <class Vector, class T, class Count>
DDPM_INLINE Vector load_elements(const T* from, Count count) {
#ifdef DDPM_AVX512
  if constexpr (!std::is_empty_v<Count>) {
    const auto mask = static_cast<uint32_t>((uint64_t{1} << count) - 1);
    if constexpr (sizeof(T) == 4)
      return Vector(_mm512_maskz_loadu_ps(mask, from));
    else if constexpr (sizeof(Vector) == 64)
      return Vector(_mm512_maskz_loadu_epi16(mask, from));
    else
      return Vector(_mm256_maskz_loadu_epi16(mask, from));
  }
#endif
  Vector values{};
  std::memcpy(&values, from, count * sizeof(T));
  return values;
}

template <class T, class Vector, class Count>
DDPM_INLINE void store_elements(T* to, Vector values, Count count) {
#ifdef DDPM_AVX512
  if constexpr (!std::is_empty_v<Count>) {
    const uint32_t mask = (1U << count) - 1;
    if constexpr (sizeof(T) == 4)
      return _mm512_mask_storeu_ps(to, mask, values);
    else
      return _mm256_mask_storeu_epi16(to, mask, __m256i(values));
  }
#endif
  std::memcpy(static_cast<void*>(to), &values, count * sizeof(T));
}

DDPM_INLINE Floats from_bf16(HalfWords halves) {
  // GCC would widen half a vector at a time.
#if defined(DDPM_AVX512)
  return Floats(Words(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(halves))) << 16);
#elif defined(__AVX2__)
  return Floats(Words(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#else
  return Floats(__builtin_convertvector(halves, Words) << 16);
#endif
}

// It rounds as `bf16`'s constructor does. The instruction also turns denormals into zero.
DDPM_INLINE HalfWords to_bf16(Floats values) {
#if defined(DDPM_TARGET_IS_AVX512_BF16) || defined(__AVX512BF16__)
  return HalfWords(_mm512_cvtneps_pbh(values));
#else
  const auto bits = Words(values);
  const Words rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  return __builtin_convertvector((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fffU : rounded, HalfWords);
#endif
}

DDPM_INLINE Floats from_f16(HalfWords halves) {
#if defined(DDPM_AVX512)
  return _mm512_maskz_cvtph_ps(0xffff, __m256i(halves));
#elif defined(__F16C__)
  return _mm256_cvtph_ps(__m128i(halves));
#else
  Floats values;
  for (int i = 0; i < kVectorWidth; ++i) values[i] = static_cast<float>(same_bits<f16>(halves[i]));
  return values;
#endif
}

DDPM_INLINE HalfWords to_f16(Floats values) {
#if defined(DDPM_AVX512)
  return HalfWords(_mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
  return HalfWords(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
  HalfWords halves;
  for (int i = 0; i < kVectorWidth; ++i) halves[i] = f16(values[i]).bits;
  return halves;
#endif
}

// Elements past `count` are zero.
template <class T, class Count = WholeVector>
DDPM_INLINE Floats load_vector(const T* from, Count count = {}) {
  if constexpr (std::is_same_v<T, float>) {
    return load_elements<Floats>(from, count);
  } else {
    const auto halves = load_elements<HalfWords>(from, count);
    return std::is_same_v<T, bf16> ? from_bf16(halves) : from_f16(halves);
  }
}

template <class T, class Count = WholeVector>
DDPM_INLINE void store_vector(T* to, Floats values, Count count = {}) {
  if constexpr (std::is_same_v<T, float>) {
    store_elements(to, values, count);
  } else {
    store_elements(to, std::is_same_v<T, bf16> ? to_bf16(values) : to_f16(values), count);
  }
}

// For operands whose type is known only at run time. The branch always goes the same way.
template <class Count>
DDPM_INLINE Floats load_vector(Input from, int64_t at, Count count) {
  if (from.type == DType::f32) return load_vector(from.as<float>() + at, count);
  if (from.type == DType::bf16) return load_vector(from.as<bf16>() + at, count);
  return load_vector(from.as<f16>() + at, count);
}

template <class Count>
DDPM_INLINE void store_vector(Output to, int64_t at, Floats values, Count count) {
  if (to.type == DType::f32) return store_vector(to.as<float>() + at, values, count);
  if (to.type == DType::bf16) return store_vector(to.as<bf16>() + at, values, count);
  store_vector(to.as<f16>() + at, values, count);
}

// Calls `use(first, count)` for each vector of `total` values: full ones, then what is left.
template <int kWidth = kVectorWidth, class Use>
DDPM_INLINE void for_each_vector(int64_t total, const Use& use) {
  int64_t first = 0;
  for (; first + kWidth <= total; first += kWidth)
    use(first, std::integral_constant<int, kWidth>{});
  if (first < total) use(first, static_cast<int>(total - first));
}

// Of the first `count` elements, and `other` for the rest.
template <class Count>
DDPM_INLINE Floats first_of(Floats values, Count count, float other) {
  if constexpr (!std::is_empty_v<Count>) {
    for (int i = count; i < kVectorWidth; ++i) values[i] = other;
  }
  return values;
}

// Element i of the result is element i + distance, counted round.
template <int distance, int... element>
DDPM_INLINE Floats rotate(Floats values, std::integer_sequence<int, element...> /*elements*/) {
  return __builtin_shufflevector(values, values, (element + distance) % kVectorWidth...);
}

template <int distance = kVectorWidth / 2, class Combine>
DDPM_INLINE float reduce(Floats values, const Combine& combine) {
  if constexpr (distance == 0) {
    return values[0];
  } else {
    const Floats other = rotate<distance>(values, std::make_integer_sequence<int, kVectorWidth>{});
    return reduce<distance / 2>(combine(values, other), combine);
  }
}

// Σ term(first, count) over the vectors of `total` values.
template <class Term>
DDPM_INLINE float sum_over_vectors(int64_t total, const Term& term) {
  Floats sums{};
  for_each_vector(total, [&](int64_t first, auto count) DDPM_INLINE_LAMBDA {
    sums += first_of(term(first, count), count, 0);
  });
  return reduce(sums, [](Floats a, Floats b) { return a + b; });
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

}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
