// The list of launches that a Program is made from.
#pragma once

#include <vector>

#include "engine/program.h"
#include "engine/storage.h"

namespace ddpm {

// A range of bytes that a launch touches.
struct Touch {
  const Storage* storage;
  size_t begin, end;
  bool writes;
};

struct RecordedLaunch {
  Launch launch;  // its `bind` keeps the storages alive
  std::vector<Touch> touches;
};

// Whether the two must run in order: they share bytes, and at least one writes them.
bool conflict(const std::vector<Touch>& a, const std::vector<Touch>& b);

// Calls `record` and returns what it submitted.
std::vector<RecordedLaunch> record_launches(const std::function<void()>& record);

// The number of the recording under way on this thread; 0 if there is none.
uint64_t active_recording();

}  // namespace ddpm
