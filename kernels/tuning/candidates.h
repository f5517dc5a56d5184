// Going through the algorithms that are offered for one problem.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "kernels/core/products.h"

namespace ddpm {

enum class Tried {
  counts,  // as one of those that its group wants
  serves,  // it takes none of its group's places, but is still better than a last resort
  fails,
};

// Calls `use(candidate)`, which returns a Tried, for each candidate that is worth timing.
template <class Operands, class Use>
void each_candidate(const Candidates<Operands>& candidates, const Use& use) {
  std::set<std::string> seen;
  bool any_serves = false;
  for (const CandidateGroup<Operands>& group : candidates) {
    if (group.last_resort && any_serves) continue;
    int counted = 0;
    for (const Candidate<Operands>& candidate : group.list()) {
      if (counted == group.wanted) break;
      if (!seen.insert(candidate.name).second) continue;
      const Tried tried = use(candidate);
      counted += tried == Tried::counts ? 1 : 0;
      any_serves |= tried != Tried::fails;
    }
  }
}

// Among all that are listed, whether or not they would be timed.
template <class Operands>
std::optional<Candidate<Operands>> find_candidate(const Candidates<Operands>& candidates,
                                                  const std::string& name) {
  for (const CandidateGroup<Operands>& group : candidates) {
    for (const Candidate<Operands>& candidate : group.list()) {
      if (candidate.name == name) return candidate;
    }
  }
  return std::nullopt;
}

}  // namespace ddpm
