// Choosing one plan for a problem: the one that a checkpoint names, else the one in the cache on
// disk, else the fastest. It needs only the Device interface, so its tests run on the CPU.
#pragma once

#include <algorithm>
#include <limits>

#include "kernels/core/check.h"
#include "kernels/cuda/candidates.h"
#include "kernels/cuda/choice_cache.h"
#include "kernels/cuda/lanes.h"

namespace ddpm::cuda {

class PlanChooser {
 public:
  PlanChooser(Device& device, ChoiceCache cache) : device_(device), cache_(std::move(cache)) {}

  // With the preferences not used yet, which the next checkpoint must not lose.
  const PlanChoices& choices() const { return choices_; }
  void prefer(const PlanChoices& choices) {
    for (const auto& [key, choice] : choices) choices_[key] = choice;
  }

  // `scratch` points at memory that the plans may use as they like, and has no workspace.
  template <class Operands>
  PlanPointer<Operands> choose(const std::string& key, double flops,
                               const Candidates<Operands>& candidates, const Operands& scratch) {
    const MainLaneScope scope(device_);
    device_.synchronize();
    std::string name;
    PlanPointer<Operands> plan;
    const auto take = [&](const std::string& choice) {
      if (plan && choice == name) return true;
      PlanPointer<Operands> built = build_by_name(candidates, choice);
      if (!built) return false;
      name = choice;
      plan = std::move(built);
      return true;
    };

    if (choices_.contains(key) && !take(choices_[key])) {
      fmt::print(stderr, "warning: the stored plan for '{}' is gone, so rounding may change.\n",
                 key);
    }
    if (!plan) {
      const std::optional<std::string> cached = cache_.find(key);
      if (cached && !take(*cached)) cache_.forget(key);
    }
    if (!plan) {
      std::tie(name, plan) = fastest(key, flops, candidates, scratch);
      take(cache_.publish(key, name));  // processes that time at once all take the first's choice
    }
    choices_[key] = name;
    warm_up(*plan, scratch);
    return plan;
  }

 private:
  template <class Operands>
  std::pair<std::string, PlanPointer<Operands>> fastest(const std::string& key, double flops,
                                                        const Candidates<Operands>& candidates,
                                                        const Operands& scratch) {
    std::pair<std::string, PlanPointer<Operands>> best;
    double best_time = std::numeric_limits<double>::infinity();
    const std::string refusal =
        try_candidates(candidates, [&](const std::string& name, const PlanPointer<Operands>& plan) {
          const double time = milliseconds(*plan, flops, scratch);
          if (time >= best_time) return;
          best_time = time;
          best = {name, plan};
        });
    device_.synchronize();  // a candidate that broke the GPU is an error, not a refusal
    DDPM_REQUIRE(best.second, "there is no plan for '{}': {}", key, refusal);
    return best;
  }

  // Timed as a graph, as it will run: launching a small product takes longer than computing it.
  // This also weeds out plans that cannot be captured.
  template <class Operands>
  double milliseconds(const Plan<Operands>& plan, double flops, Operands scratch) {
    const Device::Memory workspace = device_.allocate(plan.workspace_bytes());
    scratch.workspace = workspace.get();
    plan.run(scratch);
    const int repeats = static_cast<int>(std::clamp(1e11 / flops, 1.0, 8.0));
    const std::function<void()> replay = device_.capture([&] {
      for (int i = 0; i < repeats; ++i) plan.run(scratch);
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
  void warm_up(const Plan<Operands>& plan, Operands scratch) {
    const Device::Memory workspace = device_.allocate(plan.workspace_bytes());
    scratch.workspace = workspace.get();
    on_each_lane(device_, [&] {
      plan.run(scratch);
      device_.synchronize();
    });
  }

  Device& device_;
  ChoiceCache cache_;
  PlanChoices choices_;
};

}  // namespace ddpm::cuda
