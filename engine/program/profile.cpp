#include "engine/program/profile.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "engine/storage.h"

namespace ddpm {
namespace {

// Short work is repeated inside one graph, so that launching it is not what is timed.
double milliseconds_each(const std::function<void()>& work) {
  Device& device = *current_device();
  const auto time = [&](const std::function<void()>& timed) {
    const auto start = device.mark(true);
    timed();
    return device.mark(true)->milliseconds_since(*start);
  };
  const int repeats = static_cast<int>(std::clamp(2 / time(work), 1.0, 100.0));
  const auto graph = device.capture([&] {
    for (int i = 0; i < repeats; ++i) work();
  });
  std::vector<double> times(5);
  for (double& each : times) each = time(graph) / repeats;
  return median_of(times);
}

}  // namespace

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::vector<KernelTotal> time_by_kernel(Program& program, int runs) {
  Device& device = *current_device();
  std::vector<std::vector<double>> times(program.launches().size());
  for (int run = 0; run < runs; ++run) {
    // A GPU is kept busy while the host queues ahead, or the gaps between launches would be timed.
    if (device.is_cuda()) program.run();
    std::vector<std::shared_ptr<Event>> marks = {device.mark(true)};
    program.walk([&](const LaunchInfo&, const std::function<void()>& start) {
      start();
      marks.push_back(device.mark(true));
    });
    for (size_t i = 0; i < times.size(); ++i)
      times[i].push_back(marks[i + 1]->milliseconds_since(*marks[i]));
  }

  const std::vector<LaunchInfo> launches = program.launches();  // now with their counters
  std::vector<KernelTotal> totals;
  for (size_t i = 0; i < launches.size(); ++i) {
    auto total = std::ranges::find(totals, launches[i].name, &KernelTotal::name);
    if (total == totals.end()) total = totals.insert(total, {launches[i].name});
    total->launches += 1;
    total->milliseconds += median_of(times[i]);
    total->flops += launches[i].flops;
    total->bytes += launches[i].bytes;
    for (const auto& [name, count] : launches[i].counters) total->counters[name] += count;
  }
  std::ranges::sort(totals, std::greater{}, &KernelTotal::milliseconds);
  return totals;
}

std::vector<VariantTime> time_variants(Program& program, double least_bytes) {
  Tuning& tuning = current_device()->tuning;
  const Tuning asked = tuning;
  std::set<std::tuple<std::string, std::string, double>> seen;
  std::vector<VariantTime> times;
  program.walk([&](const LaunchInfo& launch, const std::function<void()>& start) {
    start();
    if (launch.bytes < least_bytes ||
        !seen.insert({launch.name, launch.shapes, launch.bytes}).second)
      return;
    for (const std::string& variant : launch.variants) {
      tuning.variants[launch.name] = variant;
      times.push_back({launch, variant, milliseconds_each(start)});
    }
    tuning = asked;
  });
  return times;
}

double copy_bandwidth(size_t bytes) {
  const auto count = static_cast<int64_t>(bytes / sizeof(float));
  const Tensor from = Tensor::randn({count}, 0), to = Tensor::zeros({count});
  const std::byte* source = TensorInternals::address(from);
  std::byte* destination = TensorInternals::address(to);
  const double milliseconds =
      milliseconds_each([&] { current_device()->copy(destination, source, from.bytes()); });
  return 2.0 * static_cast<double>(from.bytes()) / milliseconds * 1e3;
}

}  // namespace ddpm
