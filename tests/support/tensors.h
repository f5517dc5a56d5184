// Tests on tensors: a current device, random values, and the distance between two results.
#pragma once

#include <cmath>
#include <iterator>
#include <limits>
#include <random>
#include <vector>

#include "engine/tensor.h"
#include "tests/support/devices.h"

namespace ddpm::test {

// As OnEachDevice, with `device` current for the length of the test.
class WithDevice : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    set_current_device(device);
  }
  void TearDown() override { set_current_device(open_device({.name = "cpu"})); }
};

// ‖actual − expected‖ / ‖expected‖. It is infinite for NaN, for unequal lengths and for no values
// at all, so that none of these passes a test.
template <class Actual, class Expected>
double relative_error(const Actual& actual, const Expected& expected) {
  constexpr double kInfinite = std::numeric_limits<double>::infinity();
  if (std::size(actual) != std::size(expected) || std::empty(actual)) return kInfinite;
  double squared_error = 0, squared_norm = 0;
  auto wanted = std::begin(expected);
  for (const double value : actual) {
    const double reference = *wanted++;
    squared_error += (value - reference) * (value - reference);
    squared_norm += reference * reference;
  }
  const double error = squared_error == 0 ? 0 : std::sqrt(squared_error / squared_norm);
  return std::isnan(error) ? kInfinite : error;
}

// N(0, 1), from a generator that the engine does not use.
inline std::vector<float> random_values(size_t count, unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

}  // namespace ddpm::test
