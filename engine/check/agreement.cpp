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

}  // namespace ddpm
