// The functions of kernels/core/math.h on whole vectors, in about half the instructions that the
// compiler makes of a loop over those.
#pragma once

#include "kernels/core/math.h"
#include "kernels/cpu/simd.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {

constexpr float kLog2E = 1.44269504F;

// 2ᵗ within 2.5·10⁻⁷. It saturates at 2^±125, and keeps NaN.
DDPM_INLINE Floats power_of_two(Floats t) {
#ifdef DDPM_AVX512
  t = _mm512_maskz_max_ps(0xffff, broadcast(-125), _mm512_maskz_min_ps(0xffff, broadcast(125), t));
#else
  t = t > 125 ? 125 : t;
  t = t < -125 ? -125 : t;
#endif
  // Adding 1.5·2²³ rounds t to n, and leaves that in the low bits.
  const Floats shifted = t + 12582912.0F, n = shifted - 12582912.0F, r = t - n;
  const Floats high = 0.0555073374F + r * (0.00967151281F + r * 0.00132647272F);
  const Floats of_r = 1 + r * (0.693146978F + r * (0.240222421F + r * high));
#ifdef DDPM_AVX512
  return _mm512_maskz_scalef_ps(0xffff, of_r, n);
#else
  return of_r * Floats((Words(shifted) + 127U) << 23);
#endif
}

DDPM_INLINE Floats sigmoid(Floats x) { return 1 / (1 + power_of_two(-kLog2E * x)); }

DDPM_INLINE Floats silu_of(Floats x) { return x / (1 + power_of_two(-kLog2E * x)); }

DDPM_INLINE Floats silu_slope(Floats x) {
  const Floats s = sigmoid(x);
  return s + s * (x - x * s);
}

DDPM_INLINE Floats gelu_tanh_of(Floats x) {
  return x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
}

DDPM_INLINE Floats gelu_tanh_slope(Floats x) {
  const Floats s = sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
  return s + x * s * (1 - s) * (kGeluLinear + 3 * kGeluCubic * x * x);
}

// Any other function of kernels/core/math.h. They have no branch, so the loop vectorises.
template <float (*kFunction)(float)>
DDPM_INLINE Floats of_each_element(Floats values) {
  alignas(Floats) float each[kVectorWidth];
  store_vector(each, values);
#pragma omp simd simdlen(kVectorWidth)
  for (int i = 0; i < kVectorWidth; ++i) each[i] = kFunction(each[i]);
  return load_vector(each);
}

}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
