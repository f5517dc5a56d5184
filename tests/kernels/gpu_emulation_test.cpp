// The CPU, emulating a GPU's program, refuses the grids that the card would get wrong.
#include <gmock/gmock.h>

#include <algorithm>

#include "kernels/core/parallel.h"
#include "kernels/devices/open_device.h"

namespace ddpm::test {
namespace {

class GpuEmulation : public ::testing::Test {
 protected:
  GpuEmulation() { device->tuning.for_gpu = true; }

  static auto refuses(const char* cause) {
    return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(cause));
  }

  // Only the last block reduces, so that its note has to get out of whichever thread ran it.
  float count_threads(int threads) const {
    float count = 0;
    for_each_block(*device, {8, threads}, [&](const Block& block) {
      if (block.index == 7) count = block.sum([](int) { return 1.0F; });
    });
    return count;
  }

  size_t use_shared_memory(size_t bytes) const {
    size_t used = 0;
    for_each_block(*device, {1, kWarp, bytes}, [&](const Block& block) {
      used = std::count(block.shared, block.shared + bytes, std::byte{0xff});
    });
    return used;
  }

  const std::shared_ptr<Device> device = open_device({.name = "cpu", .threads = 2});
};

TEST_F(GpuEmulation, AReductionNeedsWholeWarps) {
  EXPECT_EQ(count_threads(64), 64);
  EXPECT_THAT([&] { count_threads(48); }, refuses("whole warps of 32 threads, not 48"));
  device->tuning.for_gpu = false;
  EXPECT_EQ(count_threads(48), 48);
}

TEST_F(GpuEmulation, PhasesTakeAnyNumberOfThreads) {
  int count = 0;
  for_each_block(*device, {1, 48}, [&](const Block& block) { block.phase([&](int) { ++count; }); });
  EXPECT_EQ(count, 48);
}

TEST_F(GpuEmulation, SharedMemoryEndsAtTheCardsLimit) {
  EXPECT_EQ(use_shared_memory(226 << 10), 226U << 10);
  EXPECT_THAT([&] { use_shared_memory((226 << 10) + 1); }, refuses("231424 bytes of shared"));
  device->shared_memory_bytes = 64 << 10;
  EXPECT_THAT([&] { use_shared_memory(64 << 10); }, refuses("64512 bytes of shared"));
  device->tuning.for_gpu = false;
  EXPECT_EQ(use_shared_memory(1 << 20), 1U << 20);
}

}  // namespace
}  // namespace ddpm::test
