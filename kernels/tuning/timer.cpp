#include "kernels/tuning/timer.h"

#include <algorithm>

namespace ddpm {
namespace {

double median_of_replays(Device& device, const std::function<void()>& work, int repeats) {
  const std::function<void()> replay = device.capture([&] {
    for (int i = 0; i < repeats; ++i) work();
  });
  // The median leaves out a graph's first launch, which also uploads it.
  std::vector<double> times(3);
  for (double& time : times) time = milliseconds_of(device, replay) / repeats;
  return median_of(times);
}

}  // namespace

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

double milliseconds_of(Device& device, const std::function<void()>& work) {
  const std::shared_ptr<Event> start = device.mark(/*timed=*/true);
  work();
  return device.mark(/*timed=*/true)->milliseconds_since(*start);
}

double milliseconds_each(Device& device, const std::function<void()>& work, double enough) {
  constexpr double kGraphStartMilliseconds = 0.01;
  const double alone = median_of_replays(device, work, 1);
  if (alone > enough + kGraphStartMilliseconds) return alone;
  // Short work is repeated, or starting the graph would be what is timed.
  const int repeats =
      static_cast<int>(std::clamp((device.is_cuda() ? 0.25 : 2) / alone, 1.0, 32.0));
  return repeats > 1 ? median_of_replays(device, work, repeats) : alone;
}

}  // namespace ddpm
