// The engine's own access to a Program.
#pragma once

#include "engine/program/bound_launch.h"
#include "engine/program/recording.h"

namespace ddpm {

struct ProgramInternals {
  // A program of launches that are already recorded.
  static Program make(std::vector<RecordedLaunch> launches);
  // The launch at this place in `launches()`.
  static const BoundLaunch& bound(Program& program, size_t index);
};

}  // namespace ddpm
