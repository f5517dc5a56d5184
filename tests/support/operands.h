// Operands on a device, and comparisons with float64 results.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "kernels/core/device.h"

namespace ddpm::test {

// Device memory of exactly the size needed, so that AddressSanitizer sees any overrun.
class DeviceArray {
 public:
  DeviceArray(Device& device, DType type, const std::vector<double>& values)
      : device_(device),
        type_(type),
        count_(values.size()),
        memory_(device.allocate(count_ * size_of(type))) {
    with_float_type(type, [&]<class T>(T) {
      std::vector<T> stored(count_);
      for (size_t i = 0; i < count_; ++i) stored[i] = static_cast<T>(static_cast<float>(values[i]));
      device.upload(data(), stored.data(), count_ * sizeof(T));
    });
  }

  // Full of NaN, which shows a result that was read, or was never written.
  static DeviceArray poisoned(Device& device, DType type, size_t count) {
    return {device, type, std::vector<double>(count, std::numeric_limits<double>::quiet_NaN())};
  }

  static DeviceArray random(Device& device, DType type, size_t count, std::mt19937& generator) {
    std::uniform_real_distribution<double> uniform(-1, 1);
    std::vector<double> values(count);
    for (double& value : values) value = uniform(generator);
    return {device, type, values};
  }

  void* data() const { return memory_.get(); }

  // As stored, after rounding to the array's type.
  std::vector<double> values() const {
    std::vector<double> values(count_);
    with_float_type(type_, [&]<class T>(T) {
      std::vector<T> stored(count_);
      device_.download(stored.data(), data(), count_ * sizeof(T));
      for (size_t i = 0; i < count_; ++i) values[i] = static_cast<float>(stored[i]);
    });
    return values;
  }

 private:
  Device& device_;
  DType type_;
  size_t count_;
  Device::Memory memory_;
};

inline DeviceArray poisoned_workspace(Device& device, size_t bytes) {
  return DeviceArray::poisoned(device, DType::f32, ceil_div(bytes, sizeof(float)));
}

// Rounding to bf16 moves a value by up to 2⁻⁸ of itself, and to f16 by an eighth of that.
constexpr double kBf16Rounding = 1.0 / 256;
// tf32 keeps ten bits of the fraction, and may cut off the rest.
constexpr double kTf32Rounding = 1.0 / 1024;
// For fp32 arithmetic, as a part of the results' root mean square.
constexpr double kFloatError = 2e-5;

// Each value must lie within `of_value` of itself plus `of_typical` of the root mean square.
inline ::testing::AssertionResult matches(const std::vector<double>& actual,
                                          const std::vector<double>& expected, double of_value,
                                          double of_typical) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "sizes differ";
  double squares = 0;
  for (const double value : expected) squares += value * value;
  // The operands are of order 1, so a small result comes of cancellation, not of small terms.
  const double typical = std::max(std::sqrt(squares / expected.size()), 0.25);
  for (size_t i = 0; i < actual.size(); ++i) {
    const double allowed = of_value * std::abs(expected[i]) + of_typical * typical;
    if (!(std::abs(actual[i] - expected[i]) <= allowed)) {
      return ::testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not "
                                           << expected[i] << " within " << allowed;
    }
  }
  return ::testing::AssertionSuccess();
}

// The CPU rounds a bf16 result once. A GPU's libraries may also round before they add a residual
// or a bias, or between the parts of a split sum; and tensor cores truncate their fp32 sums. The
// bound for those is still below the error of tf32, so that tf32 in place of fp32 fails.
inline ::testing::AssertionResult matches_on(const Device& device, DType result_type,
                                             const std::vector<double>& actual,
                                             const std::vector<double>& expected,
                                             bool rounds_twice = false) {
  if (result_type == DType::f32 && device.is_cuda() && device.precision == Precision::tf32) {
    // Each factor loses up to 2⁻¹⁰ of itself. Rounding the factors to bf16 would fail this.
    return matches(actual, expected, 2 * kTf32Rounding, 3 * kTf32Rounding);
  }
  if (result_type == DType::f32) {
    return matches(actual, expected, 0, device.is_cuda() ? 1e-4 : kFloatError);
  }
  const double rounding = result_type == DType::bf16 ? kBf16Rounding : kBf16Rounding / 8;
  return matches(actual, expected, rounding,
                 device.is_cuda() || rounds_twice ? 6 * rounding : kFloatError);
}

inline int random_between(std::mt19937& generator, int low, int high) {
  return low + static_cast<int>(generator() % (high - low + 1));
}

}  // namespace ddpm::test
