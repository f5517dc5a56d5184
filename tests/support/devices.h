// Running one test on every kind of device.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "kernels/core/device.h"

namespace ddpm::test {

// Derive a suite from it, write TEST_Ps, and end the file with DDPM_ON_EACH_DEVICE(Suite).
// "cpu_as_gpu" is the CPU taking the kernels and rewrites that a GPU would.
class OnEachDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const bool wants_gpu = GetParam() == "cuda";
    device = open_device({.name = wants_gpu ? "auto" : "cpu", .precision = Precision::fp32});
    if (wants_gpu && !device->is_cuda()) GTEST_SKIP() << "no GPU, or a build without CUDA";
    if (GetParam() == "cpu_as_gpu") device->tuning.for_gpu = true;
  }

  std::shared_ptr<Device> device;
};

inline std::string device_test_name(const ::testing::TestParamInfo<std::string>& device) {
  return device.param;
}

}  // namespace ddpm::test

#define DDPM_ON_EACH_DEVICE(Suite)                                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values("cpu", "cpu_as_gpu", "cuda"), \
                           ::ddpm::test::device_test_name)
