#include "engine/io/numbers.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/core/dtype.h"

namespace ddpm {
namespace {

struct StoredBoolean {
  uint8_t bits;

  explicit operator float() const { return bits != 0 ? 1 : 0; }
};

template <class Stored>
void decode_as(bool big_endian, const std::byte* from, std::span<float> to) {
  for (size_t i = 0; i < to.size(); ++i) {
    std::array<std::byte, sizeof(Stored)> raw;
    std::memcpy(raw.data(), from + i * sizeof(Stored), sizeof(Stored));
    if (big_endian) std::reverse(raw.begin(), raw.end());
    to[i] = static_cast<float>(std::bit_cast<Stored>(raw));
  }
}

template <class... Stored>
void decode_by_size(NumberFormat format, const std::byte* from, std::span<float> to) {
  ((format.bytes == sizeof(Stored) ? decode_as<Stored>(format.big_endian, from, to) : void()), ...);
}

}  // namespace

void decode_numbers(NumberFormat format, const std::byte* from, std::span<float> to) {
  switch (format.kind) {
    case NumberFormat::Kind::boolean:
      return decode_by_size<StoredBoolean>(format, from, to);
    case NumberFormat::Kind::unsigned_integer:
      return decode_by_size<uint8_t, uint16_t, uint32_t, uint64_t>(format, from, to);
    case NumberFormat::Kind::signed_integer:
      return decode_by_size<int8_t, int16_t, int32_t, int64_t>(format, from, to);
    case NumberFormat::Kind::ieee_float:
      return decode_by_size<f16, float, double>(format, from, to);
    case NumberFormat::Kind::brain_float:
      return decode_by_size<bf16>(format, from, to);
  }
}

std::optional<int64_t> array_bytes(std::span<const int64_t> shape, int element_bytes) {
  // Zeros are left out of the product, so that no part of an accepted shape overflows either.
  int64_t bytes = element_bytes;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0 || size > (int64_t{1} << 62) / bytes) return {};
    empty = empty || size == 0;
    bytes *= std::max<int64_t>(size, 1);
  }
  return empty ? 0 : bytes;
}

}  // namespace ddpm
