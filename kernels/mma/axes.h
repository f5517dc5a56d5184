// Taking an index apart with no division, for which a GPU has no instruction.
#pragma once

#include <bit>

#include "kernels/mma/instructions.h"

namespace ddpm::mma {

// Division as a multiplication (Granlund and Montgomery 1994), for numbers below 2³¹.
struct Divisor {
  uint32_t value, shift, factor;

  explicit Divisor(int divisor)
      : value(divisor),
        shift(std::bit_width(value - 1)),
        factor(static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1)) {}

  DDPM_DEVICE int quotient(uint32_t n) const { return (__umulhi(n, factor) + n) >> shift; }
};

// Takes an index apart into three, the last of which counts fastest.
struct Axes {
  struct Index {
    int outer, middle, inner;
  };
  Divisor middle, inner;

  Axes(int middle_size, int inner_size) : middle(middle_size), inner(inner_size) {}

  DDPM_DEVICE Index operator()(int n) const {
    const int rest = inner.quotient(n), outer = middle.quotient(rest);
    return {outer, rest - outer * static_cast<int>(middle.value),
            n - rest * static_cast<int>(inner.value)};
  }
};

}  // namespace ddpm::mma
