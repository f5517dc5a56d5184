#pragma once

#include <cstdint>
#include <string_view>

namespace ddpm {

// 64-bit FNV-1a. Unlike std::hash it is the same in every build, so it can be stored.
class Digest {
 public:
  void add(uint64_t number) {
    for (int shift = 0; shift < 64; shift += 8) add_byte(number >> shift);
  }

  void add(std::string_view text) {
    add(text.size());
    for (const char byte : text) add_byte(byte);
  }

  uint64_t value() const { return value_; }

 private:
  void add_byte(uint8_t byte) { value_ = (value_ ^ byte) * 0x100000001b3U; }

  uint64_t value_ = 0xcbf29ce484222325U;
};

}  // namespace ddpm
