// Where a program's time goes, and what the device could do at best.
#include "engine/check/profile.h"

#include <algorithm>

#include "engine/ops.h"
#include "engine/profile.h"
#include "engine/storage.h"
#include "kernels/products/cases.h"
#include "kernels/products/libraries.h"
#include "kernels/tuning/timer.h"

namespace ddpm {

// The events are nodes of one graph, so the host's pace is not in the times.
std::vector<double> time_launches(Program& program, int runs) {
  Device& device = *current_device();
  program.prepare();
  std::vector<std::shared_ptr<Event>> marks;
  const std::function<void()> replay = device.capture([&] {
    marks = {device.mark(true)};
    program.walk([&](const LaunchInfo&, const auto& start) {
      start();
      marks.push_back(device.mark(true));
    });
  });
  std::vector<std::vector<double>> times(program.launches().size());
  for (int run = 0; run < runs; ++run) {
    replay();
    for (size_t i = 0; i < times.size(); ++i) {
      times[i].push_back(marks[i + 1]->milliseconds_since(*marks[i]));
    }
  }
  std::vector<double> medians(times.size());
  std::ranges::transform(times, medians.begin(), median_of);
  return medians;
}

std::vector<KernelTotal> time_by_kernel(Program& program, int runs) {
  const std::vector<double> times = time_launches(program, runs);
  program.walk([](const LaunchInfo&, const auto& start) { start(); });  // for the counters
  const std::vector<LaunchInfo> launches = program.launches();
  std::vector<KernelTotal> totals;
  for (size_t i = 0; i < launches.size(); ++i) {
    auto total = std::ranges::find(totals, launches[i].name, &KernelTotal::name);
    if (total == totals.end()) total = totals.insert(total, {launches[i].name});
    total->launches += launches[i].count;
    total->milliseconds += times[i];
    total->flops += launches[i].flops;
    total->bytes += launches[i].bytes;
    for (const auto& [name, count] : launches[i].counters) total->counters[name] += count;
  }
  std::ranges::sort(totals, std::greater{}, &KernelTotal::milliseconds);
  return totals;
}

double copy_bandwidth(size_t bytes) {
  Device& device = *current_device();
  const auto count = static_cast<int64_t>(bytes / sizeof(float));
  const Tensor from = Tensor::randn({count}, 0), to = Tensor::zeros({count});
  const std::byte* source = TensorInternals::address(from);
  std::byte* destination = TensorInternals::address(to);
  const double milliseconds =
      milliseconds_each(device, [&] { device.copy(destination, source, from.bytes()); });
  return 2.0 * static_cast<double>(from.bytes()) / milliseconds * 1e3;
}

double product_rate() {
  Device& device = *current_device();
  const int64_t side = device.is_cuda() ? 8192 : 1024;
  const DType type = device.activation_type();
  const Case work = case_of(
      device, MatmulProblem{side, side, side, 1, {side}, {side, 0, true}, {side}, type, type});
  const CaseVariant& library = *std::ranges::find(work.variants, true, &CaseVariant::is_library);
  const Row fastest =
      summary_of(device.libraries().measure(work.narrowed_to(library), {}), library);
  return work.flops / fastest.milliseconds.value_or(INFINITY) * 1e3;
}

}  // namespace ddpm
