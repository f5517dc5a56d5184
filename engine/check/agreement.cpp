#include "engine/check/agreement.h"

#include <algorithm>

namespace ddpm {

void add_agreement(std::vector<Agreement>& table, const Agreement& next) {
  const auto row = std::ranges::find_if(table, [&](const Agreement& known) {
    return known.name == next.name && known.variant == next.variant;
  });
  if (row == table.end()) return table.push_back(next);
  const auto share = [](const Agreement& of) { return of.error == 0 ? 0 : of.error / of.limit; };
  const int comparisons = row->comparisons + next.comparisons;
  if (share(next) > share(*row)) *row = next;
  row->comparisons = comparisons;
}

void Distance::add(double actual, double expected) {
  const double difference = std::abs(actual - expected);
  squares_ += difference * difference;
  expected_squares_ += expected * expected;
  largest_ = std::max(largest_, difference);
  largest_expected_ = std::max(largest_expected_, std::abs(expected));
  ++count_;
}

double Distance::overall() const { return relative(std::sqrt(squares_), expected_norm()); }

double Distance::at_worst() const { return relative(largest_, largest_expected_); }

void Distance::expect_at_least(double norm) {
  if (count_ == 0) return;
  expected_squares_ = std::max(expected_squares_, norm * norm);
  largest_expected_ = std::max(largest_expected_, norm / std::sqrt(count_));
}

double Distance::relative(double difference, double size) const {
  if (!std::isfinite(squares_)) return INFINITY;
  return difference == 0 ? 0 : difference / size;
}

}  // namespace ddpm
