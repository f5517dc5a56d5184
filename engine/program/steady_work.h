// Taking out of a program the work that comes out the same in every run.
#pragma once

#include "engine/program/internals.h"

namespace ddpm {

// Removes and returns, in order, the launches that read only steady memory (see Storage) or each
// other's results. Those results get memory of their own.
std::vector<RecordedLaunch> take_steady_work(std::vector<RecordedLaunch>& launches);

}  // namespace ddpm
