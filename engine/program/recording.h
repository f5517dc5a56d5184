// The list of launches that a Program is made from.
#pragma once

#include <vector>

#include "engine/program.h"
#include "engine/storage.h"

namespace ddpm {

// A range of bytes that a launch touches.
struct Touch {
  Storage* storage;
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

// What a launch declares.
std::vector<Touch> touches_of(const Launch& launch);

// Launches that are still being added to. They are recorded as soon as another conflicts with them,
// or the recording ends.
struct DeferredLaunch {
  virtual ~DeferredLaunch() = default;
  virtual std::vector<Launch> release() const = 0;

  std::vector<Touch> touches;
};
// Of the recording under way; it may be null.
std::unique_ptr<DeferredLaunch>& deferred_launch();
void flush_deferred_launch();

struct Recording;

// In its scope, this thread records nothing: ops run at once, or go to a recording of their own.
class PausedRecording {
 public:
  PausedRecording();
  ~PausedRecording();
  PausedRecording(const PausedRecording&) = delete;
  PausedRecording& operator=(const PausedRecording&) = delete;

 private:
  Recording* paused_;
};

// Launches that are recorded in its scope are part of this case.
class CaseScope {
 public:
  explicit CaseScope(std::shared_ptr<const Case> whole);
  ~CaseScope();
  CaseScope(const CaseScope&) = delete;
  CaseScope& operator=(const CaseScope&) = delete;
};

}  // namespace ddpm
