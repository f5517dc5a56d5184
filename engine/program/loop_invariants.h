// Loop-invariant code motion: taking out of a program the work that gives the same in every run.
#pragma once

#include "engine/program/internals.h"

namespace ddpm {

// Removes and returns, in order, the launches that read only loop-invariant memory (see Storage) or
// each other's results. Those results get memory of their own.
std::vector<RecordedLaunch> hoist_loop_invariants(std::vector<RecordedLaunch>& launches);

}  // namespace ddpm
