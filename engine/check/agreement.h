// The rows that `ddpm check` prints.
#pragma once

#include <string>
#include <vector>

namespace ddpm {

struct Agreement {
  std::string name, variant;
  double error = 0, limit = 0;
  std::string note = {};  // the launch that came out worst, or why nothing could be compared
  int comparisons = 1;

  bool passes() const { return error <= limit; }
};

// Keeps one row for each name and variant: the comparison that used most of its limit.
void add_agreement(std::vector<Agreement>& table, const Agreement& next);

}  // namespace ddpm
