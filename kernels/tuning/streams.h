// Borrowing a device's streams while planning.
#pragma once

#include <map>
#include <utility>

#include "kernels/core/device.h"

namespace ddpm {

// Switches to the main stream, and back to the caller's stream when it ends.
class MainStreamScope {
 public:
  explicit MainStreamScope(Device& device) : device_(device) {
    const void* callers_handle = device.stream();
    for (int id = kStreamCount - 1; id >= 0; --id) {
      device.use_stream(static_cast<StreamId>(id));
      if (device.stream() == callers_handle) callers_stream_ = static_cast<StreamId>(id);
    }
  }
  ~MainStreamScope() { device_.use_stream(callers_stream_); }
  MainStreamScope(const MainStreamScope&) = delete;
  MainStreamScope& operator=(const MainStreamScope&) = delete;

 private:
  Device& device_;
  StreamId callers_stream_ = StreamId::main;
};

// In its scope, our own kernels start by programmatic dependent launch, or do not.
class DependentLaunchScope {
 public:
  DependentLaunchScope(Device& device, bool is_used)
      : device_(device), before_(std::exchange(device.uses_dependent_launch, is_used)) {}
  ~DependentLaunchScope() { device_.uses_dependent_launch = before_; }
  DependentLaunchScope(const DependentLaunchScope&) = delete;
  DependentLaunchScope& operator=(const DependentLaunchScope&) = delete;

 private:
  Device& device_;
  bool before_;
};

template <class Work>
void on_each_stream(Device& device, const Work& work) {
  const MainStreamScope scope(device);
  for (int id = 0; id < kStreamCount; ++id) {
    device.use_stream(static_cast<StreamId>(id));
    work();
  }
}

// One handle of a library for each stream: a handle owns scratch state, which streams that run side
// by side cannot share. All are made at once, because none can be made during a capture.
template <class Context>
class StreamHandles {
 public:
  template <class Create>
  StreamHandles(Device& device, const Create& create) : device_(device) {
    on_each_stream(device, [&] { handles_[device.stream()] = create(); });
  }

  Device& device() const { return device_; }
  Context* current() const { return handles_.at(device_.stream()).get(); }

 private:
  Device& device_;
  std::map<void*, std::shared_ptr<Context>> handles_;
};

}  // namespace ddpm
