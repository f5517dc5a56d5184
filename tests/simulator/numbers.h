// Numbers as bytes, and fp16, bf16 and tf32 to and from float. Ties round to even.
#pragma once

#include "tests/simulator/report.h"

namespace simulator {

template <class T>
T read_as(const std::byte* bytes, size_t index) {
  T value;
  std::memcpy(&value, bytes + index * sizeof value, sizeof value);
  return value;
}

template <class T>
void write_as(std::byte* bytes, size_t index, T value) {
  std::memcpy(bytes + index * sizeof value, &value, sizeof value);
}

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_f16(uint16_t bits) {
  const uint32_t size = bits & 0x7fffU;
  const float value = size < 0x0400   ? static_cast<float>(size) * 0x1p-24F
                      : size < 0x7c00 ? std::bit_cast<float>((size << 13) + (112U << 23))
                                      : std::bit_cast<float>(size << 13 | 0x7f800000U);
  return bits & 0x8000U ? -value : value;
}

inline uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const float size = std::fabs(value);
  const uint32_t bits = std::bit_cast<uint32_t>(size) - (112U << 23);
  const uint32_t rounded = size >= 65520     ? 0x7c00
                           : size < 0x1p-14F ? static_cast<uint32_t>(std::rint(size * 0x1p24F))
                                             : (bits + 0xfff + (bits >> 13 & 1)) >> 13;
  return rounded | (std::signbit(value) ? 0x8000U : 0);
}

// Here ties go away from zero, as in `cvt.rna`.
inline float round_to_tf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000U) & 0xffffe000U);
}

// Of the two floats around `value`, the odd one. Rounding that to 16 bits is as good as rounding
// `value` itself, which two roundings to the nearest are not.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  const auto bits = std::bit_cast<uint32_t>(nearest);
  return std::bit_cast<float>((std::fabs(nearest) > std::fabs(value) ? bits - 1 : bits) | 1U);
}

}  // namespace simulator
