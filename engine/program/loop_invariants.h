// Loop-invariant code motion: taking out of a program the work that gives the same in every run.
#pragma once

#include "engine/program/internals.h"

namespace ddpm {

struct RecordedLoop {
  // The launches that read only loop-invariant memory (see Storage) or each other's results. Those
  // results get memory of their own.
  std::vector<RecordedLaunch> once;
  std::vector<RecordedLaunch> each_turn;
};
RecordedLoop record_loop(const std::function<void()>& record_one_turn);

// Then an op does well to put what it does to its weights in a launch of its own.
bool is_recording_a_loop();

}  // namespace ddpm
