// Borrowing a device's lanes while planning.
#pragma once

#include <map>

#include "kernels/core/device.h"

namespace ddpm {

// Switches to the main lane, and back to the caller's lane when it ends.
class MainLaneScope {
 public:
  explicit MainLaneScope(Device& device) : device_(device) {
    const void* callers_stream = device.stream();
    for (int lane = kLaneCount - 1; lane >= 0; --lane) {
      device.use_lane(static_cast<Lane>(lane));
      if (device.stream() == callers_stream) callers_lane_ = static_cast<Lane>(lane);
    }
  }
  ~MainLaneScope() { device_.use_lane(callers_lane_); }
  MainLaneScope(const MainLaneScope&) = delete;
  MainLaneScope& operator=(const MainLaneScope&) = delete;

 private:
  Device& device_;
  Lane callers_lane_ = Lane::main;
};

template <class Work>
void on_each_lane(Device& device, const Work& work) {
  const MainLaneScope scope(device);
  for (int lane = 0; lane < kLaneCount; ++lane) {
    device.use_lane(static_cast<Lane>(lane));
    work();
  }
}

// One handle of a library for each lane: a handle owns scratch state, which lanes that run side
// by side cannot share. All are made at once, because none can be made during a capture.
template <class Context>
class LaneHandles {
 public:
  template <class Create>
  LaneHandles(Device& device, const Create& create) : device_(device) {
    on_each_lane(device, [&] { handles_[device.stream()] = create(); });
  }

  Device& device() const { return device_; }
  Context* current() const { return handles_.at(device_.stream()).get(); }

 private:
  Device& device_;
  std::map<void*, std::shared_ptr<Context>> handles_;
};

}  // namespace ddpm
