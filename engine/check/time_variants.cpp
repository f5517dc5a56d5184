// The rows of `bench kernels`: every variant of each distinct launch, checked and timed alone.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "engine/check/edge_programs.h"
#include "engine/check/profile.h"
#include "engine/profile.h"
#include "engine/program/internals.h"
#include "engine/program/launch_case.h"
#include "kernels/core/check.h"
#include "kernels/tuning/trial_kernels.h"

namespace ddpm {
namespace {

bool passes(const VariantFilter& filter, const VariantTime& row) {
  const auto names_it = [&](const std::string& name) {
    return name == row.kernel || (name == "conv" && row.kernel.starts_with("conv_"));
  };
  return (filter.kernels.empty() || std::ranges::any_of(filter.kernels, names_it)) &&
         row.shapes.find(filter.shapes) != std::string::npos && row.bytes >= filter.least_bytes;
}

// Measures a launch against its plain variant, and leaves its operands as it found them.
//
// A fresh model's operands hide faults: β is 0, γ is 1, and a result may be right already from the
// last run. So those that are constant or are written get noise first.
std::vector<Row> measure_in_place(const LaunchInfo& launch, const BoundLaunch& bound,
                                  const MeasureOptions& options) {
  Device& device = *current_device();
  if (!options.checks) return device.libraries().measure(case_of(launch, bound, {}), options);
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> found;
  std::vector<LaunchOperand> telltale;
  for (const LaunchOperand& operand : bound.operands) {
    if (operand.is_scratch || operand.is_new) continue;
    std::vector<std::byte> bytes(operand.bytes);
    device.download(bytes.data(), operand.address, bytes.size());
    const size_t element = size_of(operand.type);
    const bool is_constant =
        operand.count() >= 8 && std::equal(bytes.begin() + element, bytes.end(), bytes.begin());
    if (is_float(operand.type) && (is_constant || operand.is_written)) telltale.push_back(operand);
    found.emplace_back(operand.address, std::move(bytes));
  }
  for (uint32_t i = 0; i < telltale.size(); ++i) {
    // Positive, as a variance must be.
    fill_with_noise(device, {telltale[i].address, telltale[i].type}, telltale[i].count(), i, 0.25F,
                    0.5F);
  }
  std::vector<Row> rows = device.libraries().measure(
      case_of(launch, bound, run_plainly(device, launch, bound)), options);
  for (const auto& [address, bytes] : found) device.upload(address, bytes.data(), bytes.size());
  return rows;
}

void set_accuracy(VariantTime& row, const Accuracy& accuracy, const std::string& shapes) {
  row.error = accuracy.error;
  row.is_right = accuracy.kind == Accuracy::kAccurate;
  if (!row.is_right) row.failure = fmt::format("on {}, {}", shapes, accuracy.reason);
}

class VariantTimes {
 public:
  explicit VariantTimes(const VariantFilter& filter) : filter_(filter) {}

  void add(const VariantTime& subject, const Case& work, const std::vector<Row>& measured,
           bool is_checked) {
    const size_t first = rows.size();
    std::optional<double> library;
    for (const CaseVariant& variant : work.variants) {
      const Row best = summary_of(measured, variant);
      // Where a tool counts, its times are not a device's.
      const auto time_of = [](const Row& of) {
        return of.counters.empty() ? of.milliseconds : std::nullopt;
      };
      VariantTime& row = rows.emplace_back(subject);
      row.variant = variant.name;
      row.is_chosen = variant.name == work.chosen;
      row.milliseconds = time_of(best);
      row.counters = best.counters;
      row.fastest = best.name();
      if (is_checked || !best.plan) set_accuracy(row, best.accuracy, work.shapes);
      for (const Row& each : measured) {
        if (each.variant != variant.name || !each.plan) continue;
        row.candidates.push_back(
            {each.name(), each.accuracy.kind == Accuracy::kAccurate, time_of(each)});
      }
      if (variant.is_library) library = row.milliseconds;
      if (variant.is_library || variant.name == "plain" || !filter_.with_errors) continue;
      if (!filter_.edges_of.empty() && std::ranges::count(filter_.edges_of, variant.name) == 0)
        continue;
      Case& smallest = smallest_.try_emplace({work.kernel, variant.name}, work).first->second;
      if (work.flops < smallest.flops) smallest = work;
    }
    for (size_t i = first; i < rows.size(); ++i) rows[i].library_milliseconds = library;
  }

  // A variant that is wrong on an edge case is wrong in all of its rows.
  void check_edges(const std::vector<EdgeProgram>& programs) {
    std::set<std::string> launched;
    for (const auto& [names, work] : smallest_) {
      if (!work.edge_cases) launched.insert(names.first);
      for (const Case& edge : work.edge_cases ? work.edge_cases() : std::vector<Case>()) {
        if (const CaseVariant* variant = edge.find(names.second)) {
          const Case alone = edge.narrowed_to(*variant);
          blame(alone, current_device()->libraries().measure(alone, kOnlyCheck));
        }
      }
    }
    for (const EdgeProgram& edge : programs) {
      const auto is_wanted = [&](const std::string& kernel) {
        return launched.contains(kernel) && std::ranges::count(edge.kernels, kernel) > 0;
      };
      if (std::ranges::none_of(edge.kernels, is_wanted)) continue;
      const std::shared_ptr<Program> program = edge.make();
      program->run();  // a first run multiplies much by zero
      size_t index = 0;
      program->walk([&](const LaunchInfo& launch, const auto& start) {
        const BoundLaunch& bound = ProgramInternals::bound(*program, index++);
        if (is_wanted(launch.name))
          blame(case_of(launch, bound, {}), measure_in_place(launch, bound, kOnlyCheck));
        start();
      });
    }
  }

  std::vector<VariantTime> rows;

 private:
  static inline const MeasureOptions kOnlyCheck = {.timing = MeasureOptions::kUntimed,
                                                   .repeats = false};

  void blame(const Case& edge, const std::vector<Row>& measured) {
    for (const CaseVariant& variant : edge.variants) {
      const Accuracy accuracy = summary_of(measured, variant).accuracy;
      for (VariantTime& row : rows) {
        if (accuracy.kind != Accuracy::kAccurate && row.is_right && row.kernel == edge.kernel &&
            row.variant == variant.name) {
          set_accuracy(row, accuracy, edge.shapes);
        }
      }
    }
  }

  const VariantFilter& filter_;
  std::map<std::pair<std::string, std::string>, Case> smallest_;  // by kernel and variant
};

}  // namespace

std::vector<VariantTime> time_variants(Program& program, const VariantFilter& filter) {
  const std::vector<double> times = time_launches(program, 3);
  struct Use {
    int count = 0;
    double milliseconds = 0;
    const Case* last = nullptr;  // one attention's launches follow each other
  };
  const auto key_of = [](const VariantTime& of) {
    return std::tuple(of.kernel, of.shapes, of.bytes);
  };
  std::map<decltype(key_of({})), Use> uses;
  VariantTimes table(filter);
  std::set<std::vector<EdgeProgram> (*)()> edge_sources = {edge_programs};
  size_t index = 0;

  program.walk([&](const LaunchInfo& launch, const auto& start) {
    const BoundLaunch& bound = ProgramInternals::bound(program, index);
    if (launch.edge_programs != nullptr) edge_sources.insert(launch.edge_programs);
    // What can be measured as one: the launch, or all the launches of one attention.
    const auto visit = [&](const Case& work, const Case* shared) {
      VariantTime subject = {
          .kernel = work.kernel, .shapes = work.shapes, .flops = work.flops, .bytes = work.bytes};
      Use& use = uses[key_of(subject)];
      use.milliseconds += times[index];
      if (std::exchange(use.last, shared) == shared && shared != nullptr) return;
      if (++use.count > 1 || !passes(filter, subject)) return;
      for (const LaunchOperand& operand : bound.operands) {
        if (operand.is_result() && work.kernel == launch.name)
          subject.values = std::max<double>(subject.values, operand.count());
      }
      const auto measured = shared
                                ? current_device()->libraries().measure(work, {})
                                : measure_in_place(launch, bound, {.checks = filter.with_errors});
      table.add(subject, work, measured, shared || filter.with_errors);
    };
    if (!is_product(launch)) visit(case_of(launch, bound, {}), nullptr);
    for (const auto& work : launch.cases) visit(*work, work.get());
    start();
    ++index;
  });

  std::vector<EdgeProgram> edges;
  for (const auto source : edge_sources) std::ranges::move(source(), std::back_inserter(edges));
  table.check_edges(edges);
  for (VariantTime& row : table.rows) {
    row.uses = uses.at(key_of(row)).count;
    row.share_of_step = uses.at(key_of(row)).milliseconds / std::reduce(times.begin(), times.end());
  }
  std::ranges::stable_sort(table.rows, std::greater{}, &VariantTime::share_of_step);
  return table.rows;
}

}  // namespace ddpm
