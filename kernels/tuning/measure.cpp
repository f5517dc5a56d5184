#include <algorithm>

#include "kernels/core/check.h"
#include "kernels/tuning/candidates.h"
#include "kernels/tuning/case.h"
#include "kernels/tuning/streams.h"
#include "kernels/tuning/timer.h"
#include "kernels/tuning/trial_kernels.h"
#include "kernels/tuning/trial_notes.h"

namespace ddpm {
namespace {

constexpr std::string_view kDependentLaunch = " pdl";

class Measurement {
 public:
  Measurement(Device& device, const Case& work, const MeasureOptions& options)
      : device_(device), case_(work), options_(options), trial_(work.prepare()) {}

  std::vector<Row> all() {
    for (const CaseVariant& variant : case_.variants) {
      const size_t first = rows_.size();
      each_candidate(trial_->candidates(variant.name), [&](const Candidate<Workspace>& candidate) {
        const Row& row = add_row(variant, {variant.name, candidate.name}, candidate.build);
        return row.accuracy.kind == Accuracy::kAccurate       ? Tried::counts
               : row.accuracy.kind == Accuracy::kLessAccurate ? Tried::serves
                                                              : Tried::fails;
      });
      if (rows_.size() > first) add_dependent_launch(variant, first);
    }
    return std::move(rows_);
  }

  // It is looked up among the candidates, so a damaged or stale name is simply not found.
  std::vector<Row> only(std::string name) {
    const bool is_dependent = name.ends_with(kDependentLaunch);
    if (is_dependent) name.resize(name.size() - kDependentLaunch.size());
    for (const CaseVariant& variant : case_.variants) {
      if (const auto found = find_candidate(trial_->candidates(variant.name), name)) {
        return {add_row(
            variant,
            {.variant = variant.name, .candidate = name, .uses_dependent_launch = is_dependent},
            found->build)};
      }
    }
    return {};
  }

 private:
  using Build = std::function<PlanPointer<Workspace>()>;

  // From Hopper on, the fastest candidate of each of our own variants is timed once more with it.
  void add_dependent_launch(const CaseVariant& variant, size_t first) {
    if (options_.timing == MeasureOptions::kUntimed || device_.capability < 90) return;
    if (!case_.is_autotuned || variant.is_library || variant.is_registered) return;
    const Row best =
        *std::min_element(rows_.begin() + first, rows_.end(), std::mem_fn(&Row::is_better_than));
    if (best.accuracy.kind != Accuracy::kAccurate || best.milliseconds > out_of_reach()) return;
    add_row(variant,
            {.variant = best.variant, .candidate = best.candidate, .uses_dependent_launch = true},
            [&] { return best.plan; });
  }

  const Row& add_row(const CaseVariant& variant, Row row, const Build& build) {
    const TrialNotes::Subject subject = {case_.shapes, row.name(), variant.is_library};
    TrialNotes* notes = options_.notes;
    try {
      // A stored choice has finished before, so a kill during its trial does not count against it.
      const auto note = notes ? notes->begin(subject, /*has_run=*/!options_.only.empty()) : nullptr;
      const PlanPointer<Workspace> plan = build();
      DDPM_REQUIRE(plan->workspace_bytes() <= case_.workspace_limit,
                   "{} needs {} MiB of workspace, and this card allows {}", row.name(),
                   plan->workspace_bytes() >> 20, case_.workspace_limit >> 20);
      try_plan(*plan, variant, row);
      device_.synchronize();
      row.plan = plan;
    } catch (const BrokenDevice&) {
      throw;  // by a plan that this one is made of
    } catch (const Error& error) {
      require_working_device(subject);
      row.accuracy = Accuracy::wrong(error.what());
    }
    if (row.accuracy.kind == Accuracy::kAccurate) {
      best_time_ = std::min(best_time_, row.milliseconds.value_or(INFINITY));
    }
    return rows_.emplace_back(std::move(row));
  }

  // A kernel that faults ends the GPU's context, and with it this process's use of the card.
  void require_working_device(const TrialNotes::Subject& subject) const {
    try {
      device_.synchronize();
    } catch (const Error& error) {
      const bool is_noted = options_.notes != nullptr && options_.notes->note_fault(subject);
      throw BrokenDevice(
          fmt::format("'{}' faulted on '{}': {}{}", subject.candidate, subject.shapes, error.what(),
                      is_noted ? ". Run the same command again: it will be left out" : ""));
    }
  }

  void try_plan(const Plan<Workspace>& plan, const CaseVariant& variant, Row& row) {
    const Device::Memory workspace = device_.allocate(plan.workspace_bytes());
    std::vector<LaunchOperand> operands = trial_->operands;
    operands.push_back({static_cast<std::byte*>(workspace.get()), plan.workspace_bytes(),
                        DType::f32,
                        /*is_written=*/true, /*is_scratch=*/true, /*is_new=*/true});
    const auto run = [&] {
      const DependentLaunchScope scope(device_, row.uses_dependent_launch);
      return observed(case_.kernel, operands, [&] { plan.run({workspace.get()}); });
    };
    double first_time = 0;
    const auto run_afresh = [&] {
      if (options_.checks) trial_->reset();
      first_time = milliseconds_of(device_, [&] { row.counters = run(); });
    };

    if (options_.known_digest) run_afresh();
    const bool is_known = options_.known_digest && digest() == options_.known_digest;
    if (is_known) row.digest = *options_.known_digest;
    if (!is_known && options_.checks && references_.empty()) references_ = trial_->references();
    if (!is_known) run_afresh();
    if (!is_known && options_.checks) check(variant, row, run);
    if (row.accuracy.kind == Accuracy::kWrong && options_.timing == MeasureOptions::kRaced) return;

    if (options_.warms_up && variant.is_library && !variant.is_trusted) {
      on_each_stream(device_, [&] {
        run();
        device_.synchronize();
      });
    }
    if (options_.timing != MeasureOptions::kUntimed) {
      // A tool that counts makes the time from its counts, so one run says all.
      row.milliseconds =
          row.counters.empty() ? milliseconds_each(device_, run, out_of_reach()) : first_time;
    }
  }

  void check(const CaseVariant& variant, Row& row, const std::function<void()>& run) {
    for (const Reference& reference : references_) {
      Accuracy accuracy = variant.rounds_factors
                              ? compare_result(device_, for_rounded_sums(reference))
                              : compare_result(device_, reference);
      if (references_.size() > 1 && accuracy.kind != Accuracy::kAccurate) {
        accuracy.reason += fmt::format(", in output {} of {}, which has {} values of {}",
                                       &reference - references_.data() + 1, references_.size(),
                                       reference.result.count(), name_of(reference.result.type));
      }
      if (!row.accuracy.is_worse_than(accuracy)) row.accuracy = std::move(accuracy);
    }
    if (!options_.repeats || row.accuracy.kind == Accuracy::kWrong) return;
    row.digest = digest();
    trial_->reset();
    const std::function<void()> replay = device_.capture(run);
    replay();
    if (digest() != row.digest) row.accuracy = Accuracy::wrong("two runs give different bits");
  }

  Reference for_rounded_sums(Reference reference) const {
    reference.limit =
        error_limit(Compared::rounded_sums, arithmetic_of(device_, reference.result.type, true));
    return reference;
  }

  uint64_t digest() const {
    uint64_t all = 0;
    for (const LaunchOperand& operand : trial_->operands) {
      if (!operand.is_result() || !is_float(operand.type)) continue;
      all = 31 * all + summarize(device_, {operand.address, operand.type}, operand.count()).digest;
    }
    return all;
  }

  double out_of_reach() const {
    return options_.timing == MeasureOptions::kRaced ? 1.15 * best_time_ : INFINITY;
  }

  Device& device_;
  const Case& case_;
  const MeasureOptions& options_;
  std::unique_ptr<Trial> trial_;
  std::vector<Reference> references_;
  std::vector<Row> rows_;
  double best_time_ = INFINITY;
};

}  // namespace

std::vector<Row> measure(Device& device, const Case& work, const MeasureOptions& options) {
  device.synchronize();  // so that no earlier fault is blamed on a candidate
  const MainStreamScope scope(device);
  Measurement measurement(device, work, options);
  return options.only.empty() ? measurement.all() : measurement.only(options.only);
}

}  // namespace ddpm
