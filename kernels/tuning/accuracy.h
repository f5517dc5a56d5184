// How far a result lies from its reference, and how far it may. docs/checking.md gives the reasons.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "kernels/tuning/observer.h"

namespace ddpm {

enum class Compared {
  result,        // of a kernel that keeps its sums in fp32
  rounded_sums,  // of one that rounds values on the way to them, as attention does its weights
  loss,          // of a whole step: a mean, in which most rounding cancels
  step,          // its gradient, or its images
};

constexpr double error_limit(Compared what, Precision arithmetic) {
  //                                fp32  tf32    bf16  fp16
  constexpr double kLimits[4][4] = {{1e-4, 1.5e-3, 2e-3, 1e-3},
                                    {1e-4, 3e-3, 1e-2, 3e-3},
                                    {1e-4, 2e-3, 1e-2, 2e-3},
                                    {1e-4, 5e-3, 4e-2, 1e-2}};
  return kLimits[static_cast<int>(what)][static_cast<int>(arithmetic)];
}

// The arithmetic that a result of this type has. Products of fp32 matrices take tf32 in every
// precision but fp32.
Precision arithmetic_of(const Device& device, DType type, bool is_product);

// The distance between two arrays, taken in a value at a time. The errors are infinite if any value
// was not finite.
class Distance {
 public:
  // What `roundings` roundings to the type can explain does not count.
  explicit Distance(DType type = DType::f32, int roundings = 0)
      : type_(type), roundings_(roundings) {}

  void add(double actual, double expected, int64_t place = 0);
  // For sums that may cancel to nothing: measures them as if they were at least this large.
  void expect_at_least(double norm, double largest);

  // ‖actual − expected‖ / ‖expected‖
  double overall() const;
  // The largest difference over the largest expected value, which shows one wrong value in many.
  double at_worst() const;
  // "element 17 is 0.52, not 0.31"
  std::string worst_element() const;

 private:
  double rounding_at(double value) const;
  double relative(double difference, double size) const;

  DType type_;
  int roundings_;
  double squares_ = 0, expected_squares_ = 0, largest_ = 0, largest_expected_ = 0;
  struct {
    int64_t place = 0;
    double actual = 0, expected = 0;
  } worst_;
};

// What one result must be: all of its bytes, or else some of its values.
struct Reference {
  LaunchOperand result;
  double limit = 0;
  double least_size = 0;  // of a typical value, for sums that may cancel

  // As another kernel found and left them. Values that neither kernel changes are left out.
  std::vector<std::byte> before = {}, after = {};

  // The result must start as NaN. Then exactly `written` of its values must be finite.
  std::vector<int64_t> places = {};
  std::vector<double> values = {};
  int64_t written = 0;
  bool is_exact = true;  // false if the values were rounded to the result's type
};

struct Accuracy {
  enum Kind { kAccurate, kLessAccurate, kWrong };
  Kind kind = kAccurate;
  double error = 0, limit = 0;
  std::string reason = {};

  static Accuracy wrong(std::string reason) { return {kWrong, INFINITY, 0, std::move(reason)}; }
  // By its kind, and then by the share of its limit that it takes.
  bool is_worse_than(const Accuracy& other) const;
};

// Of what the result now holds.
Accuracy compare_result(Device& device, const Reference& reference);

// A reference for other kernels, from what the result now holds: some of its values.
Reference sample_result(Device& device, const LaunchOperand& result);

// Spread over [0, size), with both ends, where tiles are cut short. All of them if `count` allows.
std::vector<int64_t> sample_places(int64_t size, int64_t count);

}  // namespace ddpm
