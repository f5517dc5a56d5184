// The few functions that kernels evaluate for every element.
#pragma once

#include <cmath>

#include "kernels/core/dtype.h"
#include "kernels/core/portable.h"

namespace ddpm {

// eˣ within a few units in the last place. The CPU's version has no branch or call, so that loops
// over it vectorise; it saturates near e^±87 and keeps NaN.
DDPM_BOTH float fast_exp(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  x = lesser(greater(x, -87.0F), 87.0F);
  // eˣ = 2ⁿ·eʳ with |r| ≤ ln 2 / 2. Adding 1.5·2²³ rounds to n and leaves it in the low bits.
  const float shifted = x * 1.44269504F + 12582912.0F;
  const float n = shifted - 12582912.0F;
  const float r = (x - n * 0.693359375F) + n * 2.12194440e-4F;  // ln 2, in two parts
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  return series * same_bits<float>((same_bits<uint32_t>(shifted) + 127U) << 23);
#endif
}

DDPM_BOTH float sigmoid(float x) {
#ifdef __CUDA_ARCH__
  // Four instructions. The intrinsics take twice as many, to keep denormals that cannot matter
  // here.
  float power, result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-1.44269504F * x));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1.0F + power));
  return result;
#else
  return 1.0F / (1.0F + fast_exp(-x));
#endif
}

DDPM_BOTH float silu_of(float x) { return x * sigmoid(x); }

DDPM_BOTH float silu_slope(float x) {
  const float s = sigmoid(x);
  return s + s * fmaf(-x, s, x);
}

// Φ(x) and φ(x) of the standard normal. Φ is within 10⁻⁷, as with erff, which does not vectorise
// (Abramowitz and Stegun, 26.2.17).
struct NormalAt {
  float cdf, density;
};
DDPM_BOTH NormalAt standard_normal_at(float x) {
  // The CPU's exponential stops short of 0, and denormals are slow.
  const float density = fabsf(x) > 12 ? 0 : 0.398942280F * fast_exp(-0.5F * x * x);
  const float t = 1 / (1 + 0.2316419F * fabsf(x));
  const float high = 1.781477937F + t * (-1.821255978F + t * 1.330274429F);
  const float tail = density * t * (0.319381530F + t * (-0.356563782F + t * high));
  return {x < 0 ? tail : 1 - tail, density};
}

DDPM_BOTH float gelu_of(float x) { return x * standard_normal_at(x).cdf; }

DDPM_BOTH float gelu_slope(float x) {
  const NormalAt normal = standard_normal_at(x);
  return normal.cdf + x * normal.density;
}

// GELU's form with tanh, x·(1 + tanh u)/2, is x·σ(2u) for u = √(2/π)·(x + 0.044715·x³).
constexpr float kGeluLinear = 1.595769122F, kGeluCubic = 0.071354816F;  // of 2u

DDPM_BOTH float gelu_tanh_of(float x) {
  return x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
}

DDPM_BOTH float gelu_tanh_slope(float x) {
  const float s = sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
  return s + x * s * (1 - s) * (kGeluLinear + 3 * kGeluCubic * x * x);
}

// Keeps NaN, so that a broken model is not mistaken for a saturated one.
DDPM_BOTH float clamp_to(float x, float limit) { return lesser(greater(x, -limit), limit); }

DDPM_BOTH bool is_finite(float x) { return (same_bits<uint32_t>(x) & 0x7f800000U) != 0x7f800000U; }

}  // namespace ddpm
