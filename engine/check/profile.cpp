#include "engine/profile.h"

#include <algorithm>
#include <map>

#include "engine/check/lockstep.h"
#include "engine/ops.h"
#include "engine/program/autotune_case.h"
#include "engine/program/observer.h"
#include "engine/storage.h"

namespace ddpm {
namespace {

using Start = std::function<void()>;

// Each launch's median. The events are nodes of one graph, so the host's pace is not in the times.
std::vector<double> time_launches(Program& program, int runs) {
  Device& device = *current_device();
  program.prepare();
  std::vector<std::shared_ptr<Event>> marks;
  const Start replay = device.capture([&] {
    marks = {device.mark(true)};
    program.walk([&](const LaunchInfo&, const Start& start) {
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

// What can be measured as one: a launch, or all the launches of one attention.
struct Subject {
  VariantTime row;
  std::shared_ptr<const AutotuneCase> autotune_case;
};

std::vector<Subject> subjects_of(const LaunchInfo& launch) {
  std::vector<Subject> subjects;
  if (launch.autotune_cases.empty() || launch.autotune_cases[0]->kernel != launch.name) {
    subjects.push_back(
        {VariantTime{.kernel = launch.name, .shapes = launch.shapes, .bytes = launch.bytes}});
  }
  for (const auto& c : launch.autotune_cases) {
    subjects.push_back(
        {VariantTime{
             .kernel = c->kernel, .shapes = c->shapes, .flops = c->flops, .bytes = c->bytes},
         c});
  }
  return subjects;
}

bool passes(const VariantFilter& filter, const VariantTime& row) {
  const auto names_it = [&](const std::string& name) {
    return name == row.kernel || (name == "conv" && row.kernel.starts_with("conv_"));
  };
  return (filter.kernels.empty() || std::ranges::any_of(filter.kernels, names_it)) &&
         row.shapes.find(filter.shapes) != std::string::npos && row.bytes >= filter.least_bytes;
}

double values_written_by(const Start& start) {
  double values = 0;
  LaunchObserver outer;
  outer = set_launch_observer([&](const LaunchInfo& info, const auto& operands, const Start& run) {
    for (const LaunchOperand& operand : operands) {
      if (!operand.is_written || operand.is_scratch) continue;
      values = std::max(values, 1.0 * operand.bytes / size_of(operand.type));
    }
    if (outer) return outer(info, operands, run);
    run();
    return LaunchCounters();
  });
  const std::shared_ptr<void> restore(nullptr, [&](void*) { set_launch_observer(outer); });
  start();
  return values;
}

void measure_autotune_case(const Subject& subject, std::vector<VariantTime>& rows) {
  const size_t first = rows.size();
  std::optional<double> library;
  for (const std::string& variant : subject.autotune_case->variants) {
    const VariantTrial trial = subject.autotune_case->try_variant(variant, /*timed=*/true);
    VariantTime& row = rows.emplace_back(subject.row);
    row.variant = variant;
    row.is_chosen = variant == subject.autotune_case->chosen;
    if (std::isfinite(trial.milliseconds)) row.milliseconds = trial.milliseconds;
    row.counters = trial.counters;
    row.error = trial.verdict.error;
    row.is_right = trial.verdict.kind == Verdict::kSound;
    if (variant == subject.autotune_case->library) library = row.milliseconds;
  }
  for (size_t i = first; i < rows.size(); ++i) rows[i].library_milliseconds = library;
}

void measure_launch(const VariantTime& subject, const LaunchInfo& launch, const Start& start,
                    bool with_errors, std::vector<VariantTime>& rows) {
  const auto errors = with_errors ? compare_with_plain(launch, start) : std::vector<Agreement>();
  Tuning& tuning = current_device()->tuning;
  const Tuning asked = tuning;
  for (size_t i = 0; i < launch.variants.size(); ++i) {
    VariantTime& row = rows.emplace_back(subject);
    tuning.variants[launch.name] = row.variant = launch.variants[i];
    row.is_chosen = row.variant == launch.variant;
    start();
    row.counters = launch.counters;
    if (row.counters.empty()) row.milliseconds = milliseconds_each(start);
    if (!with_errors) continue;
    row.error = errors[i].error;
    row.is_right = errors[i].holds();
  }
  tuning = asked;
}

}  // namespace

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::vector<KernelTotal> time_by_kernel(Program& program, int runs) {
  const std::vector<double> times = time_launches(program, runs);
  program.walk([](const LaunchInfo&, const Start& start) { start(); });  // for the counters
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

std::vector<VariantTime> time_variants(Program& program, const VariantFilter& filter) {
  const std::vector<double> times = time_launches(program, 3);
  struct Use {
    int count = 0;
    double milliseconds = 0;
    const AutotuneCase* last = nullptr;  // one attention's launches follow each other
  };
  const auto key_of = [](const VariantTime& of) {
    return std::tuple(of.kernel, of.shapes, of.bytes);
  };
  std::map<decltype(key_of({})), Use> uses;
  std::vector<VariantTime> rows;
  size_t index = 0;
  double step = 0;
  program.walk([&](const LaunchInfo& launch, const Start& start) {
    const double time = times[index++], values = values_written_by(start);
    step += time;
    for (Subject& subject : subjects_of(launch)) {
      Use& use = uses[key_of(subject.row)];
      use.milliseconds += time;
      const AutotuneCase* before = std::exchange(use.last, subject.autotune_case.get());
      if (before != nullptr && before == use.last) continue;
      if (++use.count > 1 || !passes(filter, subject.row)) continue;
      subject.row.values = subject.row.kernel == launch.name ? values : 0;
      if (subject.autotune_case) {
        measure_autotune_case(subject, rows);
      } else {
        measure_launch(subject.row, launch, start, filter.with_errors, rows);
      }
    }
  });
  for (VariantTime& row : rows) {
    row.uses = uses.at(key_of(row)).count;
    row.share_of_step = uses.at(key_of(row)).milliseconds / step;
  }
  std::ranges::stable_sort(rows, std::greater{}, &VariantTime::share_of_step);
  return rows;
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

double product_rate() {
  const int64_t side = current_device()->is_cuda() ? 8192 : 1024;
  const DType type = current_device()->activation_type();
  const MatmulProblem problem = {side, side, side, 1, {side}, {side, 0, true}, {side}, type, type};
  const auto autotune_case = autotune_case_for(problem, "", 0);
  return problem.flops() / autotune_case->try_variant(autotune_case->library, true).milliseconds *
         1e3;
}

}  // namespace ddpm
