// Element types, and pointers that carry one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "kernels/core/error.h"
#include "kernels/core/portable.h"

namespace ddpm {

enum class DType { f32, bf16, i32, u8, u16, f16 };

// The two 16-bit floats, which tensor cores multiply.
constexpr bool is_half(DType type) { return type == DType::bf16 || type == DType::f16; }
constexpr bool is_float(DType type) { return type == DType::f32 || is_half(type); }

constexpr size_t size_of(DType type) {
  return type == DType::u8 ? 1 : is_half(type) || type == DType::u16 ? 2 : 4;
}

constexpr const char* name_of(DType type) {
  constexpr const char* names[] = {"f32", "bf16", "i32", "u8", "u16", "f16"};
  return names[static_cast<int>(type)];
}

template <class To, class From>
DDPM_BOTH To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The upper half of a float. It is only stored: arithmetic happens in float.
struct bf16 {
  uint16_t bits;

  bf16() = default;
  DDPM_BOTH explicit bf16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto wide = same_bits<uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    const uint32_t half_to_even = 0x7fffU + ((wide >> 16) & 1U);
    bits = static_cast<uint16_t>(is_nan ? 0x7fffU : (wide + half_to_even) >> 16);
#endif
  }
  DDPM_BOTH explicit operator float() const { return same_bits<float>(uint32_t{bits} << 16); }
};

// IEEE half precision: three more bits than bf16, but nothing above 65504 or below 2⁻²⁴.
// The CPU's conversions have no branch, so that loops over them vectorise.
struct f16 {
  uint16_t bits;

  f16() = default;
  DDPM_BOTH explicit f16(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const uint32_t wide = same_bits<uint32_t>(value), size = wide & 0x7fffffffU;
    const uint32_t normal = (size - (112U << 23) + 0xfffU + ((size >> 13) & 1U)) >> 13;
    // Floats next to 0.5 lie 2⁻²⁴ apart, so this sum rounds as a subnormal must.
    const uint32_t subnormal = same_bits<uint32_t>(same_bits<float>(size) + 0.5F) & 0x7ffU;
    const uint32_t number = size < (113U << 23) ? subnormal : lesser(normal, 0x7c00U);
    bits = static_cast<uint16_t>(size > 0x7f800000U ? 0x7fffU : number | ((wide >> 16) & 0x8000U));
#endif
  }
  DDPM_BOTH explicit operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t size = bits & 0x7fffU;
    const uint32_t normal = (size << 13) + (size < 0x7c00U ? 112U << 23 : 224U << 23);
    const auto subnormal = same_bits<uint32_t>(static_cast<float>(size) * 0x1p-24F);
    return same_bits<float>((size < 0x400U ? subnormal : normal) | (bits & 0x8000U) << 16);
#endif
  }
};

// Device memory that a kernel reads. Null stands for an optional operand left out.
struct Input {
  const void* data = nullptr;
  DType type = DType::f32;

  template <class T>
  DDPM_BOTH const T* as() const {
    return static_cast<const T*>(data);
  }
};

// Device memory that a kernel writes.
struct Output {
  void* data = nullptr;
  DType type = DType::f32;

  template <class T>
  DDPM_BOTH T* as() const {
    return static_cast<T*>(data);
  }
};

// Calls `use(float{})`, `use(bf16{})` or `use(f16{})`: the step from a run-time type to a template.
template <class Use>
void with_float_type(DType type, Use&& use) {
  if (type == DType::f32) return use(float{});
  if (type == DType::bf16) return use(bf16{});
  if (type == DType::f16) return use(f16{});
  throw Error(std::string("expected f32, bf16 or f16 values, not ") + name_of(type));
}

}  // namespace ddpm
