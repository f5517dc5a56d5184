// Timing work as a graph, as it will run: launching a small kernel takes longer than running it.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/core/device.h"

namespace ddpm {

struct GraphTimes {
  double least = INFINITY, most = 0;  // milliseconds for one run of the work
};

// Replays a graph of `repeats` runs `rounds` times. Work that cannot be captured throws Error.
inline GraphTimes time_as_graph(Device& device, const std::function<void()>& work, int repeats,
                                int rounds) {
  const std::function<void()> replay = device.capture([&] {
    for (int i = 0; i < repeats; ++i) work();
  });
  GraphTimes times;
  for (int round = 0; round < rounds; ++round) {
    const std::shared_ptr<Event> start = device.mark(/*timed=*/true);
    replay();
    const double time = device.mark(/*timed=*/true)->milliseconds_since(*start) / repeats;
    times = {std::min(times.least, time), std::max(times.most, time)};
  }
  return times;
}

}  // namespace ddpm
