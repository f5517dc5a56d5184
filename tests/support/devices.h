// Running one test on every kind of device.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "kernels/devices/open_device.h"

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

// A GPU older than Ampere has neither bf16 nor tf32.
inline bool has_bf16(const Device& device) {
  if (!device.is_cuda()) return true;
  static const bool card_has_it = open_device()->precision == Precision::bf16;
  return card_has_it;
}

inline std::string device_test_name(const ::testing::TestParamInfo<std::string>& device) {
  return device.param;
}

}  // namespace ddpm::test

// For a test of OnEachDevice that is all in bf16 or tf32.
#define DDPM_USE_PRECISION_OR_SKIP(name)                                           \
  if (!::ddpm::test::has_bf16(*device)) GTEST_SKIP() << "this card has no " #name; \
  device->precision = ::ddpm::Precision::name

#define DDPM_ON_EACH_DEVICE(Suite)                                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values("cpu", "cpu_as_gpu", "cuda"), \
                           ::ddpm::test::device_test_name)
