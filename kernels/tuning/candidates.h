// Going through the algorithms that are offered for one problem.
#pragma once

#include <set>
#include <string>

#include "kernels/core/products.h"

namespace ddpm {

// Calls `use(name, plan)` for each candidate worth timing. One that cannot be built, or for which
// `use` throws Error, does not count; returns the last such refusal. One for which `use` returns
// false takes none of its group's places, but is still better than a last resort.
template <class Operands, class Use>
std::string try_candidates(const Candidates<Operands>& candidates, const Use& use) {
  std::set<std::string> seen;
  std::string refusal = "the library lists no deterministic algorithm";
  bool any_works = false;
  for (const CandidateGroup<Operands>& group : candidates) {
    if (group.last_resort && any_works) continue;
    int working = 0;
    for (const Candidate<Operands>& candidate : group.list()) {
      if (working == group.wanted) break;
      if (!seen.insert(candidate.name).second) continue;
      try {
        if (use(candidate.name, candidate.build())) ++working;
        any_works = true;
      } catch (const Error& error) {
        refusal = error.what();
      }
    }
  }
  return refusal;
}

// Looks a stored choice up among the candidates, instead of trusting it to describe an algorithm:
// a damaged or stale choice is then simply not found. Returns null in that case.
template <class Operands>
PlanPointer<Operands> build_by_name(const Candidates<Operands>& candidates,
                                    const std::string& name) {
  for (const CandidateGroup<Operands>& group : candidates) {
    for (const Candidate<Operands>& candidate : group.list()) {
      if (candidate.name != name) continue;
      try {
        return candidate.build();
      } catch (const Error&) {
        return nullptr;
      }
    }
  }
  return nullptr;
}

}  // namespace ddpm
