// The check of memory leaves room for whatever workspace a GPU's plans may take.
#include "engine/ops.h"
#include "engine/program.h"
#include "engine/program/memory_fit.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using WorkspaceBudget = WithDevice;

// cuDNN's first choice often wants as much again as its operands, which have 3 MiB here.
TEST_P(WorkspaceBudget, APlannedStepIsNoSmallerThanTheRealOneOnAnyCard) {
  const TempFolder folder;
  const ScopedVariable cache("DDPM_CACHE_DIR", folder.path().string());
  for (const size_t card_mib : {15360, 32}) {
    // The second card finds the first one's choice in the cache.
    set_current_device(device = open_device({.precision = Precision::fp32}));
    device->memory_bytes = card_mib << 20;
    size_t real = 0;
    const auto build = [&] {
      const Tensor x = Tensor::zeros({3, 64, 64, 32}), w = Tensor::zeros({32, 3, 3, 32});
      Program program([&] { conv2d(x, w, {}); });
      program.prepare();
      real = x.bytes() + w.bytes() + program.arena_bytes();
    };
    const size_t planned = planned_bytes(build);
    build();
    EXPECT_LE(real, planned) << card_mib;
    EXPECT_LE(planned, (3U << 20) + (64U << 10) + device->memory_bytes / 32) << card_mib;
  }
}

INSTANTIATE_TEST_SUITE_P(, WorkspaceBudget, ::testing::Values("cuda"), device_test_name);

}  // namespace
}  // namespace ddpm::test
