// The CPU's conversions of f16, against the format's definition.
#include <gtest/gtest.h>

#include <cmath>

#include "kernels/core/dtype.h"

namespace ddpm::test {
namespace {

double value_of_f16(int bits) {
  const int exponent = bits >> 10, fraction = bits & 1023;
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST(F16, EveryValueConvertsExactlyAndEveryTieRoundsToEven) {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const auto value = static_cast<float>(value_of_f16(bits));
    const auto tie = static_cast<float>((value + value_of_f16(bits + 1)) / 2);
    ASSERT_EQ(f16(value).bits, bits);
    ASSERT_EQ(f16(-value).bits, bits | 0x8000);
    ASSERT_EQ(static_cast<float>(f16(-value)), -value);
    ASSERT_EQ(f16(tie).bits, bits + bits % 2);
    ASSERT_EQ(f16(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(f16(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
}

TEST(F16, OverflowIsInfiniteAndNanStaysNan) {
  EXPECT_EQ(static_cast<float>(f16(1e30F)), INFINITY);
  EXPECT_EQ(static_cast<float>(f16(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(f16(NAN))));
}

}  // namespace
}  // namespace ddpm::test
