// How near a device's results lie to the reference's, and how near they must.
#pragma once

#include <cmath>
#include <string>
#include <vector>

namespace ddpm {

struct Agreement {
  std::string name, variant;
  double error = 0, limit = 0;
  std::string note = {};  // the launch that came out worst, or why nothing could be compared
  int comparisons = 1;

  bool holds() const { return error <= limit; }
};

// Keeps one row for each name and variant: the comparison that used most of its limit.
void add_agreement(std::vector<Agreement>& table, const Agreement& next);

// The distance between two arrays, taken in a value at a time. The relative errors are infinite if
// any value was not finite.
class Distance {
 public:
  void add(double actual, double expected);

  // ‖actual − expected‖ / ‖expected‖
  double overall() const;
  // The largest difference over the largest expected value, which shows one wrong value in many.
  double at_worst() const;

  double expected_norm() const { return std::sqrt(expected_squares_); }
  // For sums that may cancel to nothing: measures them as if their norm were at least this.
  void expect_at_least(double norm);

 private:
  double relative(double difference, double size) const;

  double squares_ = 0, expected_squares_ = 0, largest_ = 0, largest_expected_ = 0;
  size_t count_ = 0;
};

}  // namespace ddpm
