// Numbers as files store them.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace ddpm {

static_assert(std::endian::native == std::endian::little, "the writers assume little-endian");

struct NumberFormat {
  enum class Kind { boolean, unsigned_integer, signed_integer, ieee_float, brain_float };

  Kind kind = Kind::unsigned_integer;
  int bytes = 1;  // 1, 2, 4 or 8
  bool big_endian = false;

  bool is_float() const { return kind == Kind::ieee_float || kind == Kind::brain_float; }
  bool operator==(const NumberFormat&) const = default;
};

// Fills `to` from `from`, which need not be aligned.
void decode_numbers(NumberFormat format, const std::byte* from, std::span<float> to);

// `element_bytes` times every dimension; nothing if one is negative or the product passes 2^62.
std::optional<int64_t> array_bytes(std::span<const int64_t> shape, int element_bytes);

}  // namespace ddpm
