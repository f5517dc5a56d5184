// Data in its own units, such as kelvin, and the standard values that a network sees of it.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace ddpm {

// Of one channel or column, over the training images.
struct Statistics {
  double mean = 0, deviation = 1, least = 0, greatest = 0;
  std::string name = std::string();  // of a column
  double gain = 1;                   // the deviation of its standard values

  float standard(double value) const {
    return static_cast<float>(gain * (value - mean) / (deviation > 0 ? deviation : 1));
  }
  float in_units(float standard_value) const {
    return static_cast<float>(mean + deviation * standard_value / gain);
  }
};

// One for each channel or column. Pictures have none.
using Units = std::vector<Statistics>;

// In these three, the last axis is that of the units. Without units they change nothing.
inline void standardise(std::span<float> values, const Units& units) {
  for (size_t i = 0; i < values.size() && !units.empty(); ++i)
    values[i] = units[i % units.size()].standard(values[i]);
}

inline void restore_units(std::span<float> values, const Units& units) {
  for (size_t i = 0; i < values.size() && !units.empty(); ++i)
    values[i] = units[i % units.size()].in_units(values[i]);
}

// From standard values to a picture's, in which black and white are three deviations from the mean.
inline void scale_for_display(std::span<float> values, const Units& units) {
  for (size_t i = 0; i < values.size() && !units.empty(); ++i) values[i] /= 3;
}

}  // namespace ddpm
