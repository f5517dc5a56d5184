#include "engine/program/autotune_case.h"

#include "engine/profile.h"
#include "engine/program/observer.h"
#include "kernels/core/libraries.h"

namespace ddpm {
namespace {

template <class Args>
VariantTrial try_candidates_of(const Variant<Args>& variant, const Args& call, bool timed) {
  Device& device = *current_device();
  PlanTrial trial(device);
  auto operands = trial.prepare(call.problem);
  VariantTrial result = {Verdict{.error = 0}};
  bool any_ran = false;
  const auto try_one = [&](const std::string& /*name*/, const auto& plan) {
    const Device::Memory workspace = device.allocate(plan->workspace_bytes());
    operands.workspace = workspace.get();
    std::vector<LaunchOperand> declared = {{static_cast<std::byte*>(workspace.get()),
                                            plan->workspace_bytes(), DType::f32, true, true, true}};
    for (const auto& [array, count] : trial.arrays()) {
      declared.push_back({static_cast<std::byte*>(array.data), count * size_of(array.type),
                          array.type, /*is_written=*/true, false, false});
    }
    const auto run = [&] { plan->run(operands); };
    LaunchCounters counters;
    const Verdict verdict = trial.judge([&] {
      counters = observed({kernel_of(call.problem).name, variant.name}, declared, run);
    });
    // A library's faulty candidates are never chosen, so they do not count against it.
    if (variant.is_library && any_ran && verdict.kind > result.verdict.kind) return false;
    const bool replaces = variant.is_library && verdict.kind < result.verdict.kind;
    if (replaces) result = {verdict};
    if (!any_ran || !(verdict.error <= result.verdict.error)) result.verdict = verdict;
    any_ran = true;
    const double time = timed && counters.empty() ? milliseconds_each(run) : INFINITY;
    result.milliseconds = std::min(result.milliseconds, time);
    if (result.counters.empty()) result.counters = counters;
    return verdict.kind == Verdict::kSound;
  };
  const std::string refusal = try_candidates(candidates_of(device, variant, call), try_one);
  device.synchronize();
  return any_ran ? result : VariantTrial{Verdict{Verdict::kWrong, refusal}};
}

template <class Args>
std::shared_ptr<const AutotuneCase> autotune_case_of(const Args& call, const std::string& chosen,
                                                     double bytes) {
  const Kernel<Args>& kernel = kernel_of(call.problem);
  const auto serving = kernel.serving(*current_device(), call);
  AutotuneCase autotune_case = {kernel.name, call.problem.key(),   {},   chosen,
                                {},          call.problem.flops(), bytes};
  for (const Variant<Args>* variant : serving) {
    autotune_case.variants.emplace_back(variant->name);
    if (variant->is_library) autotune_case.library = variant->name;
  }
  autotune_case.try_variant = [=, names = autotune_case.variants](const std::string& name,
                                                                  bool timed) {
    return try_candidates_of(*serving.at(std::ranges::find(names, name) - names.begin()), call,
                             timed);
  };
  return std::make_shared<const AutotuneCase>(std::move(autotune_case));
}

}  // namespace

std::shared_ptr<const AutotuneCase> autotune_case_for(const ConvProblem& problem,
                                                      const std::string& chosen, double bytes) {
  return autotune_case_of(ConvCall{problem}, chosen, bytes);
}

std::shared_ptr<const AutotuneCase> autotune_case_for(const MatmulProblem& problem,
                                                      const std::string& chosen, double bytes) {
  return autotune_case_of(MatmulCall{problem}, chosen, bytes);
}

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

}  // namespace ddpm
