// Which stored value is black, and which is white.
#pragma once

#include <cmath>
#include <limits>
#include <optional>
#include <span>
#include <string>

#include "engine/data/dataset.h"
#include "engine/io/numbers.h"
#include "kernels/core/dtype.h"

namespace ddpm {

// The least and greatest of the values seen so far.
struct Extremes {
  float least = std::numeric_limits<float>::max(), greatest = std::numeric_limits<float>::lowest();

  // False if one of `values` is NaN or infinite.
  bool include(std::span<const float> values);
  void include(const Extremes& other);
};

struct ValueRange {
  double low = 0, high = 255;

  // The standard range has no ends.
  bool is_unbounded() const { return std::isinf(high); }
  // Of the size of a normalised value.
  float limit() const { return is_unbounded() ? INFINITY : 1; }
  // Maps [low, high] to [−1, 1], and clamps what lies outside. Without ends it changes nothing.
  void normalise(std::span<float> values) const;
  // Whether `seen` lies inside, give or take a rounding error.
  bool contains(const Extremes& seen) const;
  // Whether `seen` is nearly black: masks of 0 and 1 in bytes, or a 12-bit camera's values in 16.
  bool leaves_dark(const Extremes& seen) const;
  // The narrowest type that keeps numbers of this format and range exactly.
  DType storage_for(NumberFormat format) const;
  bool operator==(const ValueRange&) const = default;
};

// For a message: the first value that is not finite, which the image must hold, and its place.
std::string first_not_finite(std::span<const float> image, ImageShape shape,
                             bool channels_first = false, int first_row = 0);

// The member by which messages name the request's range.
std::string range_option(const DataRequest& request);

// Nothing for "auto".
std::optional<ValueRange> parse_range(const DataRequest& request);

// Booleans and unsigned integers of 8 and 16 bits span their type. Other formats do not say.
std::optional<ValueRange> range_of_format(NumberFormat format);

// The one usual range that these values can be in. Refuses where that is in doubt.
ValueRange range_of_values(const Extremes& seen, const std::string& name,
                           const DataRequest& request);

// What a user should hear about reading values that reach `seen` as `range`, if anything.
std::optional<std::string> range_notice(const ValueRange& range, const Extremes& seen,
                                        const std::string& name, const DataRequest& request);

}  // namespace ddpm
