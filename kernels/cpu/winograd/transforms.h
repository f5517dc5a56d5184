// The matrices of F(4, 3), each applied to a line of vectors. The elements are channels.
//
// They evaluate and interpolate polynomials at 0, ±a, ±b and ∞. The usual a = 1 and b = 2 round
// several times worse than points whose powers stay closer to 1.
#pragma once

#include <array>

#include "kernels/cpu/simd.h"

namespace ddpm::cpu::winograd {

constexpr int kTileOutputs = 4;  // along one side
constexpr int kTileInputs = 6;
constexpr int kPositions = kTileInputs * kTileInputs;

template <int size>
using Line = std::array<Floats, size>;

constexpr float kA = 0.625F, kA2 = kA * kA, kA3 = kA2 * kA;
constexpr float kB = 1.5F, kB2 = kB * kB, kB3 = kB2 * kB;
// For each point, 1 / Π (point − other point).
constexpr float kScale0 = 1 / (kA2 * kB2);
constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
constexpr float kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

// Bᵀ. The row for a point holds the coefficients of Π (z − other point).
struct InputTransform {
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
struct FilterTransform {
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
struct OutputTransform {
  static constexpr int kFrom = 6, kTo = 4;
  static DDPM_INLINE Line<4> apply(const Line<6>& m) {
    const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, kA * odd_a + kB * odd_b, kA2 * even_a + kB2 * even_b,
            m[5] + kA3 * odd_a + kB3 * odd_b};
  }
};

// A: the gradient of a linear map is its transpose.
struct OutputGradientTransform {
  static constexpr int kFrom = 4, kTo = 6;
  static DDPM_INLINE Line<6> apply(const Line<4>& dy) {
    const Floats even_a = dy[0] + kA2 * dy[2], odd_a = dy[1] + kA2 * dy[3];
    const Floats even_b = dy[0] + kB2 * dy[2], odd_b = dy[1] + kB2 * dy[3];
    return {
        dy[0], even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b,
        dy[3]};
  }
};

// Gᵀ.
struct FilterGradientTransform {
  static constexpr int kFrom = 6, kTo = 3;
  static DDPM_INLINE Line<3> apply(const Line<6>& m) {
    const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {kScale0 * m[0] + kScaleA * even_a + kScaleB * even_b,
            kScaleA * kA * odd_a + kScaleB * kB * odd_b,
            m[5] + kScaleA * kA2 * even_a + kScaleB * kB2 * even_b};
  }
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

}  // namespace ddpm::cpu::winograd
