// The CPU's vector conversions and functions, against the scalar conversions and float64.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/simd_math.h"
#include "kernels/cpu/tasks.h"

namespace ddpm::test {
namespace {

template <class Half>
void expect_the_scalar_conversions() {
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    const auto half = same_bits<Half>(static_cast<uint16_t>(bits));
    const auto wide = static_cast<float>(half);
    const float loaded = cpu::load_vector(&half, 1)[0];
    ASSERT_TRUE(loaded == wide || (std::isnan(loaded) && std::isnan(wide))) << bits;
    // The value itself, the tie above it, and that tie's neighbours.
    const uint32_t tie = std::is_same_v<Half, bf16> ? 0x8000 : 0x1000;
    for (const uint32_t above : {0U, tie - 1, tie, tie + 1}) {
      const auto value = same_bits<float>(same_bits<uint32_t>(wide) + above);
      if (std::fpclassify(value) == FP_SUBNORMAL) continue;
      Half stored;
      cpu::store_vector(&stored, cpu::broadcast(value), 1);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(static_cast<float>(stored))
                                    : stored.bits == Half(value).bits)
          << bits << " + " << above;
    }
  }
}

TEST(Vectors, ConvertAsSingleValuesDo) {
  expect_the_scalar_conversions<bf16>();
  expect_the_scalar_conversions<f16>();
}

TEST(Vectors, PowersOfTwoMatchFloat64AndKeepNaN) {
  for (int i = -125'000; i <= 125'000; i += 7) {
    const float t = static_cast<float>(i) / 1000;
    ASSERT_NEAR(cpu::power_of_two(cpu::broadcast(t))[0] / std::exp2(double{t}), 1, 2.5e-7) << t;
  }
  EXPECT_EQ(cpu::power_of_two(cpu::broadcast(-INFINITY))[0], 0x1p-125F);
  EXPECT_EQ(cpu::power_of_two(cpu::broadcast(1e30F))[0], 0x1p125F);
  EXPECT_TRUE(std::isnan(cpu::power_of_two(cpu::broadcast(NAN))[0]));
}

TEST(Tasks, EachRunsOnceOnAWorkerThatHasScratchMemory) {
  for (const int threads : {1, 2, 7}) {
    for (const int tasks : {0, 1, 5, 4099}) {
      std::vector<int> runs(tasks);
      cpu::for_each_task(threads, tasks, [&](int64_t task, int worker) {
        std::atomic_ref(runs[task]) += worker < cpu::count_workers(threads, tasks) ? 1 : 100;
      });
      EXPECT_EQ(std::ranges::count(runs, 1), tasks) << threads << " threads";
    }
  }
}

}  // namespace
}  // namespace ddpm::test
