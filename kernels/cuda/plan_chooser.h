// Choosing one plan for a problem: the one that a checkpoint names, else the one in the cache on
// disk, else the fastest. None is taken before its result has been judged. It needs only the Device
// interface, so its tests run on the CPU.
#pragma once

#include <algorithm>
#include <limits>

#include "kernels/core/check.h"
#include "kernels/cuda/candidates.h"
#include "kernels/cuda/choice_cache.h"
#include "kernels/cuda/lanes.h"
#include "kernels/cuda/plan_trial.h"

namespace ddpm::cuda {

template <class Operands>
struct PlanRequest {
  std::string key;
  double flops;
  Candidates<Operands> candidates;
  Operands scratch;  // memory that the plans may use as they like, with no workspace
  // Given a function that runs a plan on the scratch.
  std::function<Verdict(const std::function<void()>&)> judge;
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
  PlanPointer<Operands> choose(const PlanRequest<Operands>& request) {
    device_.synchronize();
    const MainLaneScope scope(device_);
    const std::string& key = request.key;
    Choice<Operands> choice;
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
      const std::optional<std::string> cached = cache_.find(key);
      if (cached && !take(*cached)) cache_.forget(key);
    }
    if (!choice.plan) {
      choice = best(request);
      take(cache_.publish(key, choice.name));  // processes that time at once take the first's
    }
    choices_[key] = choice.name;
    warm_up(*choice.plan, request.scratch);
    return choice.plan;
  }

 private:
  template <class Operands>
  struct Choice {
    std::string name;
    PlanPointer<Operands> plan;
  };

  // Returns a function that queues the plan, and owns a workspace for it.
  template <class Operands>
  std::function<void()> runner(const Plan<Operands>& plan, Operands scratch) {
    const Device::Memory workspace = device_.allocate(plan.workspace_bytes());
    scratch.workspace = workspace.get();
    return [&plan, scratch, workspace] { plan.run(scratch); };
  }

  template <class Operands>
  Verdict judge(const PlanRequest<Operands>& request, const Choice<Operands>& choice) {
    Verdict verdict = request.judge(runner(*choice.plan, request.scratch));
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
  Choice<Operands> best(const PlanRequest<Operands>& request) {
    Choice<Operands> best;
    Verdict best_verdict = {Verdict::kWrong};
    double best_time = 0;
    const std::string refusal = try_candidates(
        request.candidates, [&](const std::string& name, const PlanPointer<Operands>& plan) {
          const Verdict verdict = judge(request, {name, plan});
          DDPM_REQUIRE(verdict.kind != Verdict::kWrong, "{} is wrong: {}", name, verdict.reason);
          if (verdict.kind > best_verdict.kind) return false;
          const double time = milliseconds(*plan, request.flops, request.scratch);
          if (verdict.kind < best_verdict.kind || time < best_time) {
            best = {name, plan};
            best_verdict = verdict;
            best_time = time;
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

  // Timed as a graph, as it will run: launching a small product takes longer than computing it.
  // This also weeds out plans that cannot be captured.
  template <class Operands>
  double milliseconds(const Plan<Operands>& plan, double flops, const Operands& scratch) {
    const std::function<void()> run = runner(plan, scratch);
    const int repeats = static_cast<int>(std::clamp(1e11 / flops, 1.0, 8.0));
    const std::function<void()> replay = device_.capture([&] {
      for (int i = 0; i < repeats; ++i) run();
    });
    double least = std::numeric_limits<double>::infinity();
    for (int round = 0; round < 3; ++round) {
      const std::shared_ptr<Event> start = device_.mark(/*timed=*/true);
      replay();
      least = std::min(least, device_.mark(/*timed=*/true)->milliseconds_since(*start));
    }
    return least;
  }

  // A first run may load code or allocate for its lane's handle, which a capture would not allow.
  template <class Operands>
  void warm_up(const Plan<Operands>& plan, const Operands& scratch) {
    const std::function<void()> run = runner(plan, scratch);
    on_each_lane(device_, [&] {
      run();
      device_.synchronize();
    });
  }

  Device& device_;
  ChoiceCache cache_;
  PlanChoices choices_;
  std::set<std::string> warned_of_;
};

}  // namespace ddpm::cuda
