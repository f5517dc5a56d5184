#include "engine/program/loop_invariants.h"

#include <algorithm>
#include <unordered_set>

#include "kernels/cpu/host_limits.h"

namespace ddpm {
namespace {

thread_local struct {
  uint64_t recording = 0;
  size_t room = 0;
} current_loop;

}  // namespace

bool take_room_in_loop(size_t bytes) {
  if (active_recording() != current_loop.recording || bytes > current_loop.room) return false;
  current_loop.room -= bytes;
  return true;
}

RecordedLoop record_loop(const std::function<void()>& record_one_turn) {
  std::vector<RecordedLaunch> launches = record_launches([&] {
    current_loop = {active_recording(), cpu::available_memory() / 8};
    record_one_turn();
  });

  // What a launch that stays writes is not invariant, which can keep earlier launches in as well.
  std::unordered_set<const Storage*> changing;
  const auto is_invariant = [&](const RecordedLaunch& launch) {
    const auto allows = [&](const Touch& touch) {
      const bool is_temporary = touch.storage->temporary_of != 0;
      return !changing.contains(touch.storage) &&
             (is_temporary || (touch.storage->is_loop_invariant && !touch.writes));
    };
    return std::ranges::all_of(launch.touches, allows) &&
           std::ranges::count(launch.touches, false, &Touch::writes) > 0 &&
           std::ranges::count(launch.touches, true, &Touch::writes) > 0;
  };
  for (bool grew = true; grew;) {
    grew = false;
    for (const RecordedLaunch& launch : launches) {
      if (is_invariant(launch)) continue;
      for (const Touch& touch : launch.touches) {
        if (touch.writes) grew |= changing.insert(touch.storage).second;
      }
    }
  }

  std::vector<RecordedLaunch> invariant, rest;
  for (RecordedLaunch& launch : launches) {
    (is_invariant(launch) ? invariant : rest).push_back(std::move(launch));
  }
  for (const RecordedLaunch& launch : rest) {
    for (const Touch& touch : launch.touches) {
      if (!changing.contains(touch.storage)) touch.storage->temporary_of = 0;
    }
  }
  return {std::move(invariant), std::move(rest)};
}

}  // namespace ddpm
