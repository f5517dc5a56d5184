#include "kernels/products/libraries.h"

#include <algorithm>

#include "kernels/core/check.h"
#include "kernels/core/problems.h"
#include "kernels/products/cases.h"

namespace ddpm {

Choice<Workspace> Libraries::choose(Case work, const std::string& request,
                                    const std::string& note) {
  std::string key = setting(work.kernel.starts_with("conv_")) + work.shapes + note;
  const auto is_asked_for = [&](const CaseVariant& variant) {
    return request == variant.name || (request == "plain" && variant.is_library);
  };
  const auto asked = std::ranges::find_if(work.variants, is_asked_for);
  if (asked != work.variants.end() && work.variants.size() > 1) {
    key += " as " + asked->name;
    if (asked->is_registered)
      work.workspace_limit = SIZE_MAX;  // its plan is known to the check of memory
    work = work.narrowed_to(*asked);
  } else {
    std::erase_if(work.variants, [](const CaseVariant& variant) { return !variant.competes; });
  }
  const CaseVariant& first = work.variants.at(0);
  if (!autotuner_ || (work.variants.size() == 1 && first.is_trusted)) {
    // Of attention's variants, the plain one stores its scores.
    return {assumes_most_memory && work.find("plain") != nullptr ? "plain" : first.name};
  }

  std::string known_as = key;
  for (const CaseVariant& variant : work.variants) known_as += " " + variant.name;
  if (measured_.contains(known_as)) return measured_.at(known_as);
  const Row row = autotuner_->choose(work, key);
  // Only a product's plan can run on other operands. Another would keep its trial's memory alive.
  const bool is_product = work.kernel.starts_with("conv_") || work.kernel == kernels::matmul.name;
  return measured_[known_as] = {row.variant, row.uses_dependent_launch,
                                is_product ? row.plan : nullptr};
}

template <class Args>
Choice<typename Args::Operands> Libraries::choose_plan(
    const Args& call, std::map<std::string, PlanPointer<typename Args::Operands>>& plans) {
  const Case work = case_of(device_, call.problem);
  const Kernel<Args>& kernel = kernel_of(call.problem);
  std::string request = device_.tuning.request(
      {work.shapes, work.kernel, std::is_same_v<Args, ConvCall> ? "conv" : "all", "all"});
  // The name of any library asks for whichever library serves the shape.
  for (const Variant<Args>& own : kernel.variants) {
    if (own.is_library && request == own.name) request = "plain";
  }
  const Choice<Workspace> choice = choose(work, request);
  if (choice.plan) {
    const auto& tried = dynamic_cast<const PlanOnTrial<typename Args::Operands>&>(*choice.plan);
    return {choice.variant, choice.uses_dependent_launch, tried.plan};
  }
  const std::string known_as =
      fmt::format("{} as {} on {}", call.problem.key(), choice.variant, device_.threads);
  for (const Variant<Args>* variant : kernel.serving(device_, call)) {
    if (plans.contains(known_as) || choice.variant != variant->name) continue;
    const auto plan = candidates_of(device_, *variant, call).at(0).list().at(0).build();
    plans[known_as] = plan;
  }
  return {choice.variant, false, plans.at(known_as)};
}

Choice<ConvOperands> Libraries::choose(const ConvProblem& problem) {
  return choose_plan(ConvCall{problem}, convolutions_);
}

Choice<MatmulOperands> Libraries::choose(const MatmulProblem& problem) {
  return choose_plan(MatmulCall{problem}, products_);
}

std::vector<Row> Libraries::measure(const Case& work, MeasureOptions options) {
  if (autotuner_) options.notes = &autotuner_->notes();
  return ddpm::measure(device_, work, options);
}

void Libraries::prefer(const PlanChoices& choices) {
  if (!autotuner_) return;
  for (const auto& [key, choice] : choices) {
    const auto current = autotuner_->choices().find(key);
    // A plan may be made of others, so all are made again. Their choices stay.
    if (current != autotuner_->choices().end() && current->second != choice) measured_.clear();
  }
  autotuner_->prefer(choices);
}

Candidates<ConvOperands> Libraries::vendor_candidates(const ConvProblem& /*problem*/) {
  fail("{} has no cuDNN", device_.name());
}

Candidates<MatmulOperands> Libraries::vendor_candidates(const MatmulProblem& /*problem*/) {
  fail("{} has no cuBLASLt", device_.name());
}

}  // namespace ddpm
