#include "engine/program/loop_invariants.h"

#include <algorithm>
#include <unordered_set>

namespace ddpm {
namespace {

thread_local uint64_t recording_of_a_loop = 0;

}  // namespace

bool is_recording_a_loop() {
  return active_recording() != 0 && active_recording() == recording_of_a_loop;
}

RecordedLoop record_loop(const std::function<void()>& record_one_turn) {
  std::vector<RecordedLaunch> launches = record_launches([&] {
    recording_of_a_loop = active_recording();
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
