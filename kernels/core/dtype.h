// Element types, and pointers that carry one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "kernels/core/error.h"
#include "kernels/core/portable.h"

namespace ddpm {

enum class DType { f32, bf16, i32, u8, u16 };

constexpr size_t size_of(DType type) {
  return type == DType::u8 ? 1 : type == DType::bf16 || type == DType::u16 ? 2 : 4;
}

constexpr const char* name_of(DType type) {
  constexpr const char* names[] = {"f32", "bf16", "i32", "u8", "u16"};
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

// Calls `use(float{})` or `use(bf16{})`: the step from a run-time type to a template.
template <class Use>
void with_real_type(DType type, Use&& use) {
  if (type == DType::f32) return use(float{});
  if (type == DType::bf16) return use(bf16{});
  throw Error(std::string("expected f32 or bf16 values, not ") + name_of(type));
}

}  // namespace ddpm
