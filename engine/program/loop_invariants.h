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

// Whether a loop is being recorded, and may keep this many more bytes to save work in its turns. It
// gets an eighth of the host's free memory, so that what would fit without them nearly always does.
bool take_room_in_loop(size_t bytes);

}  // namespace ddpm
