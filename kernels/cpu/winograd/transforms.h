// Winograd's matrices, each applied to a line of vectors. The elements are channels.
#pragma once

#include <array>

#include "kernels/cpu/words.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {
namespace winograd {

template <int size>
using Line = std::array<Floats, size>;

// F(2, 3) evaluates and interpolates polynomials at 0, ±1 and ∞.
struct F23 {
  static constexpr int kOutputs = 2, kInputs = 4, kPositions = 16;

  // After upsampling, a tile's two middle rows are equal, and so are its two middle columns.
  static constexpr bool is_zero_if_upsampled(int position) {
    return position / 4 == 2 || position % 4 == 2;
  }

  // Bᵀ
  struct Input {
    static constexpr int kFrom = 4, kTo = 4;
    static DDPM_INLINE Line<4> apply(const Line<4>& x) {
      return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[3] - x[1]};
    }
  };

  // G
  struct Filter {
    static constexpr int kFrom = 3, kTo = 4;
    static DDPM_INLINE Line<4> apply(const Line<3>& g) {
      const Floats even = 0.5F * (g[0] + g[2]);
      return {g[0], even + 0.5F * g[1], even - 0.5F * g[1], g[2]};
    }
  };

  // Aᵀ
  struct Output {
    static constexpr int kFrom = 4, kTo = 2;
    static DDPM_INLINE Line<2> apply(const Line<4>& m) {
      return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]};
    }
  };

  // A: the gradient of a linear map is its transpose.
  struct OutputGradient {
    static constexpr int kFrom = 2, kTo = 4;
    static DDPM_INLINE Line<4> apply(const Line<2>& dy) {
      return {dy[0], dy[0] + dy[1], dy[0] - dy[1], dy[1]};
    }
  };

  // Gᵀ
  struct FilterGradient {
    static constexpr int kFrom = 4, kTo = 3;
    static DDPM_INLINE Line<3> apply(const Line<4>& m) {
      const Floats even = 0.5F * (m[1] + m[2]);
      return {m[0] + even, 0.5F * (m[1] - m[2]), even + m[3]};
    }
  };
};

// F(4, 3) does so at 0, ±a, ±b and ∞. The usual a = 1 and b = 2 round several times worse than
// points whose powers stay closer to 1.
struct F43 {
  static constexpr int kOutputs = 4, kInputs = 6, kPositions = 36;

  static constexpr bool is_zero_if_upsampled(int /*position*/) { return false; }

  static constexpr float kA = 0.625F, kA2 = kA * kA, kA3 = kA2 * kA;
  static constexpr float kB = 1.5F, kB2 = kB * kB, kB3 = kB2 * kB;
  // For each point, 1 / Π (point − other point).
  static constexpr float kScale0 = 1 / (kA2 * kB2);
  static constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
  static constexpr float kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

  // Bᵀ. The row for a point holds the coefficients of Π (z − other point).
  struct Input {
    static constexpr int kFrom = 6, kTo = 6;
    static DDPM_INLINE Line<6> apply(const Line<6>& x) {
      const Floats even_a = x[4] - kB2 * x[2], odd_a = x[3] - kB2 * x[1];
      const Floats even_b = x[4] - kA2 * x[2], odd_b = x[3] - kA2 * x[1];
      return {x[4] - (kA2 + kB2) * x[2] + kA2 * kB2 * x[0],
              even_a + kA * odd_a,
              even_a - kA * odd_a,
              even_b + kB * odd_b,
              even_b - kB * odd_b,
              x[5] - (kA2 + kB2) * x[3] + kA2 * kB2 * x[1]};
    }
  };

  // G. The filter, as a polynomial, evaluated at each point and scaled.
  struct Filter {
    static constexpr int kFrom = 3, kTo = 6;
    static DDPM_INLINE Line<6> apply(const Line<3>& g) {
      const Floats even_a = kScaleA * (g[0] + kA2 * g[2]);
      const Floats even_b = kScaleB * (g[0] + kB2 * g[2]);
      return {kScale0 * g[0],
              even_a + kScaleA * kA * g[1],
              even_a - kScaleA * kA * g[1],
              even_b + kScaleB * kB * g[1],
              even_b - kScaleB * kB * g[1],
              g[2]};
    }
  };

  // Aᵀ. Output i is Σ pointⁱ · product.
  struct Output {
    static constexpr int kFrom = 6, kTo = 4;
    static DDPM_INLINE Line<4> apply(const Line<6>& m) {
      const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2];
      const Floats even_b = m[3] + m[4], odd_b = m[3] - m[4];
      return {m[0] + even_a + even_b, kA * odd_a + kB * odd_b, kA2 * even_a + kB2 * even_b,
              m[5] + kA3 * odd_a + kB3 * odd_b};
    }
  };

  // A
  struct OutputGradient {
    static constexpr int kFrom = 4, kTo = 6;
    static DDPM_INLINE Line<6> apply(const Line<4>& dy) {
      const Floats even_a = dy[0] + kA2 * dy[2], odd_a = dy[1] + kA2 * dy[3];
      const Floats even_b = dy[0] + kB2 * dy[2], odd_b = dy[1] + kB2 * dy[3];
      return {
          dy[0], even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b,
          dy[3]};
    }
  };

  // Gᵀ
  struct FilterGradient {
    static constexpr int kFrom = 6, kTo = 3;
    static DDPM_INLINE Line<3> apply(const Line<6>& m) {
      const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2];
      const Floats even_b = m[3] + m[4], odd_b = m[3] - m[4];
      return {kScale0 * m[0] + kScaleA * even_a + kScaleB * even_b,
              kScaleA * kA * odd_a + kScaleB * kB * odd_b,
              m[5] + kScaleA * kA2 * even_a + kScaleB * kB2 * even_b};
    }
  };
};

// Transforms a square: down its columns, then along its rows. `read(i, j)` gives the square, and
// `write(i, j, value)` takes the result.
template <class Transform, class Read, class Write>
DDPM_INLINE void transform_square(const Read& read, const Write& write) {
  std::array<Line<Transform::kTo>, Transform::kFrom> columns;
  DDPM_UNROLL_FULLY
  for (int j = 0; j < Transform::kFrom; ++j) {
    Line<Transform::kFrom> column;
    DDPM_UNROLL_FULLY
    for (int i = 0; i < Transform::kFrom; ++i) column[i] = read(i, j);
    columns[j] = Transform::apply(column);
  }
  DDPM_UNROLL_FULLY
  for (int i = 0; i < Transform::kTo; ++i) {
    Line<Transform::kFrom> row;
    DDPM_UNROLL_FULLY
    for (int j = 0; j < Transform::kFrom; ++j) row[j] = columns[j][i];
    const Line<Transform::kTo> result = Transform::apply(row);
    DDPM_UNROLL_FULLY
    for (int j = 0; j < Transform::kTo; ++j) write(i, j, result[j]);
  }
}

// The same for each term of a word: `read(term, i, j)` gives the squares, and `write` takes words.
template <class Word, class Transform, class Read, class Write>
DDPM_INLINE void transform_to_words(const Read& read, const Write& write) {
  const auto first_terms = [&](int i, int j) DDPM_INLINE_LAMBDA { return read(0, i, j); };
  if constexpr (Word::kTerms == 1) {
    transform_square<Transform>(first_terms, write);
  } else {
    Floats first[Transform::kTo][Transform::kTo];
    transform_square<Transform>(
        first_terms, [&](int i, int j, Floats value) DDPM_INLINE_LAMBDA { first[i][j] = value; });
    transform_square<Transform>([&](int i, int j) DDPM_INLINE_LAMBDA { return read(1, i, j); },
                                [&](int i, int j, Floats second) DDPM_INLINE_LAMBDA {
                                  write(i, j, Word::round_and_join(first[i][j], second));
                                });
  }
}

}  // namespace winograd
}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
