// The operands of the CPU's products are 32-bit words. A word holds one float, or two bf16 values
// that follow each other in the sum. Either kind is kept in `float`s and moved as they are.
#pragma once

#include "kernels/cpu/simd.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {

struct FloatWord {
  using Term = float;
  static constexpr int kTerms = 1;

  // Of `count` terms that lie side by side.
  template <class T, class Count>
  static DDPM_INLINE Floats load(const T* from, Count count) {
    return load_vector(from, count);
  }
  static DDPM_INLINE Floats term(Floats words, int /*which*/) { return words; }
  static DDPM_INLINE Floats multiply_add(Floats sums, Floats a, Floats b) { return sums + a * b; }
};

#ifdef DDPM_TARGET_IS_AVX512_BF16
struct Bf16Word {
  using Term = bf16;
  static constexpr int kTerms = 2;

  template <class Count>
  static DDPM_INLINE Floats load(const bf16* from, Count count) {
    return load_elements<Floats>(from, count);
  }
  static DDPM_INLINE Floats term(Floats words, int which) {
    return Floats(which == 0 ? Words(words) << 16 : Words(words) & 0xffff0000U);
  }
  static DDPM_INLINE Floats multiply_add(Floats sums, Floats a, Floats b) {
    return _mm512_dpbf16_ps(sums, __m512bh(a), __m512bh(b));
  }
  static DDPM_INLINE Floats round_and_join(Floats first, Floats second) {
    constexpr Words kTurns = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const auto halves = __m512i(_mm512_cvtne2ps_pbh(second, first));
    return Floats(_mm512_permutexvar_epi16(__m512i(kTurns | (kTurns + 16) << 16), halves));
  }
};
#endif

// A matrix whose columns lie side by side in memory or, if `transposed`, whose rows do.
template <class T>
struct StoredMatrix {
  const T* data;
  int64_t stride;
  bool transposed;

  StoredMatrix from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
  }
};

// Copies a matrix of [terms × columns] into rows of words that lie `stride` apart. The last word
// and the last vector are filled up with zeros.
template <class Word, class T>
void pack_words(StoredMatrix<T> from, int64_t terms, int64_t columns, float* to, int64_t stride) {
  if (!from.transposed) {
    for (int64_t k = 0; k < terms; k += Word::kTerms, to += stride) {
      const T* row = from.data + k * from.stride;
      for_each_vector(columns, [&](int64_t n, auto count) DDPM_INLINE_LAMBDA {
        Floats words = load_vector(row + n, count);
        if constexpr (Word::kTerms == 2) {
          const Floats next = k + 1 < terms ? load_vector(row + from.stride + n, count) : Floats{};
          words = Floats(Words(words) >> 16 | Words(next));
        }
        store_vector(to + n, words);
      });
    }
    return;
  }
  for_each_vector(columns, [&](int64_t n, auto lines) {
    for_each_vector<kVectorWidth * Word::kTerms>(terms, [&](int64_t k, auto count) {
      std::array<Floats, kVectorWidth> square;
      DDPM_UNROLL_FULLY
      for (int i = 0; i < kVectorWidth; ++i)
        square[i] = i < lines ? Word::load(from.data + (n + i) * from.stride + k, count) : Floats{};
      transpose(square);
      DDPM_UNROLL_FULLY
      for (int i = 0; i < kVectorWidth; ++i) {
        if (i * Word::kTerms < count)
          store_vector(to + (k / Word::kTerms + i) * stride + n, square[i]);
      }
    });
  });
}

}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
