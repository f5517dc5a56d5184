#include <gtest/gtest.h>

#include "kernels/core/kernel.h"
#include "kernels/devices/open_device.h"

namespace ddpm::test {
namespace {

void run_nothing(Device&, const int&) {}
bool serves_even(const Device&, const int& count) { return count % 2 == 0; }

constexpr Kernel<int> kPlainOnly = {"count", {{{"plain", run_nothing}}}};

TEST(Variants, APreferredOneRunsWhereItServesUnlessAnotherIsAskedFor) {
  constexpr Kernel<int> kernel = kPlainOnly.preferring({"even", run_nothing, serves_even});
  const auto device = open_device({.name = "cpu"});
  EXPECT_STREQ(kernel.choose(*device, 4).name, "even");
  EXPECT_STREQ(kernel.choose(*device, 3).name, "plain");
  device->tuning.variants["count"] = "plain";
  EXPECT_STREQ(kernel.choose(*device, 4).name, "plain");
}

TEST(Variants, OneTooManyIsRefusedInsteadOfDroppingThePlainOne) {
  Kernel<int> kernel = kPlainOnly;
  for (size_t i = 1; i < kernel.variants.size(); ++i)
    kernel = kernel.preferring({"more", run_nothing});
  EXPECT_STREQ(kernel.variants.back().name, "plain");
  EXPECT_THROW(kernel.preferring({"more", run_nothing}), Error);
}

}  // namespace
}  // namespace ddpm::test
