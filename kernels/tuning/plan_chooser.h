// Choosing one plan for a problem: the one that a checkpoint names, else the one in the cache on
// disk, else the fastest. None is taken before its result has been judged. It needs only the Device
// interface, so its tests run on the CPU.
#pragma once

#include <algorithm>
#include <map>

#include "kernels/core/check.h"
#include "kernels/tuning/candidates.h"
#include "kernels/tuning/choice_cache.h"
#include "kernels/tuning/graph_timer.h"
#include "kernels/tuning/plan_trial.h"
#include "kernels/tuning/streams.h"

namespace ddpm {

template <class Operands>
struct PlanRequest {
  std::string key;
  Candidates<Operands> candidates;
  Operands scratch;  // memory that the plans may use as they like, with no workspace
  // Given a function that runs a plan on the scratch.
  std::function<Verdict(const std::function<void()>&)> judge;
  // Variants from outside the library. A choice that was cached without them does not stand.
  std::string newcomers = {};
};

// A choice of nothing but its name, for work that brings its own operands.
struct NoOperands {
  void* workspace = nullptr;
};

// Which algorithm was taken for each problem. Keys name the card, the libraries' versions and
// the precision too, so that choices made elsewhere are simply not found.
using PlanChoices = std::map<std::string, std::string>;

template <class Operands>
struct NamedPlan {
  std::string name;
  PlanPointer<Operands> plan;
};

class PlanChooser {
 public:
  PlanChooser(Device& device, ChoiceCache cache) : device_(device), cache_(std::move(cache)) {}

  // With the preferences not used yet, which the next checkpoint must not lose.
  const PlanChoices& choices() const { return choices_; }
  void prefer(const PlanChoices& choices) {
    for (const auto& [key, choice] : choices) choices_[key] = choice;
  }

  template <class Operands>
  NamedPlan<Operands> choose(const PlanRequest<Operands>& request) {
    device_.synchronize();
    const MainStreamScope scope(device_);
    const std::string& key = request.key;
    const std::string cache_key = key + request.newcomers;
    NamedPlan<Operands> choice;
    // A stored choice that is only less accurate stays, so that its run keeps its bits.
    const auto take = [&](const std::string& name) {
      if (choice.plan && name == choice.name) return true;
      const PlanPointer<Operands> plan = build_by_name(request.candidates, name);
      if (!plan || judge(request, {name, plan}).kind == Verdict::kWrong) return false;
      choice = {name, plan};
      return true;
    };

    if (choices_.contains(key) && !take(choices_[key])) {
      fmt::print(stderr, "warning: the stored plan for '{}' is gone, so rounding may change.\n",
                 key);
    }
    if (!choice.plan) {
      const std::optional<std::string> cached = cache_.find(cache_key);
      if (cached && !take(*cached)) cache_.forget(cache_key);
    }
    if (!choice.plan) {
      choice = best(request);
      // Processes that time at once take the first's.
      take(cache_.publish(cache_key, choice.name));
    }
    choices_[key] = choice.name;
    warm_up(*choice.plan, request.scratch);
    return choice;
  }

 private:
  // Returns a function that queues the plan, and owns a workspace for it.
  template <class Operands>
  std::function<void()> runner(const Plan<Operands>& plan, Operands scratch) {
    const Device::Memory workspace = device_.allocate(plan.workspace_bytes());
    scratch.workspace = workspace.get();
    return [&plan, scratch, workspace] { plan.run(scratch); };
  }

  // The judge's second run doubles as a first timing.
  template <class Operands>
  Verdict judge(const PlanRequest<Operands>& request, const NamedPlan<Operands>& choice) {
    const std::function<void()> run = runner(*choice.plan, request.scratch);
    int runs = 0;
    last_time_ = 0;
    Verdict verdict = request.judge([&] {
      if (++runs == 1) return run();
      last_time_ = time_as_graph(device_, run, 1, 1).least;
    });
    if (verdict.kind == Verdict::kWrong) {
      warn_once(choice.name, fmt::format("is dropped for '{}': {}", request.key, verdict.reason));
    }
    return verdict;
  }

  // One bad algorithm is usually bad for dozens of problems.
  void warn_once(const std::string& name, const std::string& text) {
    if (warned_of_.insert(name).second)
      fmt::print(stderr, "warning: the plan '{}' {}.\n", name, text);
  }

  // The fastest sound candidate, or failing that the fastest of the less accurate.
  template <class Operands>
  NamedPlan<Operands> best(const PlanRequest<Operands>& request) {
    NamedPlan<Operands> best;
    Verdict best_verdict = {Verdict::kWrong};
    double best_time = 0, out_of_reach = 0;
    const std::string refusal = try_candidates(
        request.candidates, [&](const std::string& name, const PlanPointer<Operands>& plan) {
          const Verdict verdict = judge(request, {name, plan});
          DDPM_REQUIRE(verdict.kind != Verdict::kWrong, "{} is wrong: {}", name, verdict.reason);
          if (verdict.kind > best_verdict.kind) return false;
          if (verdict.kind == best_verdict.kind && last_time_ > out_of_reach) {
            return verdict.kind == Verdict::kSound;
          }
          const std::function<void()> run = runner(*plan, request.scratch);
          const GraphTimes alone = time_as_graph(device_, run, 1, 3);
          // A short kernel is repeated, or the graph's own start would be what is timed.
          const int repeats = static_cast<int>(std::clamp(0.1 / alone.least, 1.0, 8.0));
          const double time =
              repeats > 1 ? time_as_graph(device_, run, repeats, 2).least : alone.least;
          if (verdict.kind < best_verdict.kind || time < best_time) {
            best = {name, plan};
            best_verdict = verdict;
            best_time = time;
            out_of_reach = 1.15 * alone.most;
          }
          return verdict.kind == Verdict::kSound;
        });
    device_.synchronize();  // a candidate that broke the GPU is an error, not a refusal
    DDPM_REQUIRE(best.plan, "there is no plan for '{}': {}", request.key, refusal);
    if (best_verdict.kind == Verdict::kLessAccurate) {
      warn_once(best.name,
                fmt::format("is the best for '{}', though {}", request.key, best_verdict.reason));
    }
    return best;
  }

  // A first run may load code or allocate for its stream's handle, which a capture would not allow.
  template <class Operands>
  void warm_up(const Plan<Operands>& plan, const Operands& scratch) {
    const std::function<void()> run = runner(plan, scratch);
    on_each_stream(device_, [&] {
      run();
      device_.synchronize();
    });
  }

  Device& device_;
  ChoiceCache cache_;
  PlanChoices choices_;
  std::set<std::string> warned_of_;
  double last_time_ = 0;  // of the candidate that was judged last
};

}  // namespace ddpm
