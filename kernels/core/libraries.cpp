#include "kernels/core/libraries.h"

#include "kernels/products/problems.h"

namespace ddpm {
namespace {

// For a variant that has only `run`.
template <class Args>
class UnplannedRun final : public Plan<typename Args::Operands> {
 public:
  UnplannedRun(Device& device, const Variant<Args>& variant, const Args& call)
      : device_(device), variant_(variant), call_(call) {}

  size_t workspace_bytes() const override { return 0; }
  void run(const typename Args::Operands& operands) const override {
    variant_.run(device_, {call_.problem, operands});
  }

 private:
  Device& device_;
  Variant<Args> variant_;
  Args call_;
};

// "plain", and the name of any library, ask for whichever library serves the shape.
template <class Args>
const Variant<Args>* forced_variant(const Kernel<Args>& kernel, const std::string& request,
                                    const std::vector<const Variant<Args>*>& serving) {
  bool wants_library = request == "plain";
  for (const Variant<Args>& own : kernel.variants) {
    wants_library |= own.is_library && request == own.name;
  }
  for (const Variant<Args>* variant : serving) {
    if (request == variant->name || (wants_library && variant->is_library)) return variant;
  }
  return nullptr;
}

template <class Args>
std::string variant_of(const std::string& candidate,
                       const std::vector<const Variant<Args>*>& serving) {
  std::string first_word = candidate.substr(0, candidate.find(' '));
  std::string library;
  for (const Variant<Args>* variant : serving) {
    if (first_word == variant->name) return first_word;
    if (variant->is_library) library = variant->name;
  }
  return library;
}

}  // namespace

std::string requested_variant(const Tuning& tuning, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (tuning.variants.contains(name)) return tuning.variants.at(name);
  }
  return {};
}

template <class Args>
Candidates<typename Args::Operands> candidates_of(Device& device, const Variant<Args>& variant,
                                                  const Args& call) {
  if (variant.offer == nullptr) {
    PlanPointer<typename Args::Operands> plan =
        std::make_shared<UnplannedRun<Args>>(device, variant, call);
    return Offer<Args>::of({{variant.name, [plan] { return plan; }}}).groups;
  }
  auto groups = variant.offer(device, call).groups;
  if (variant.is_library) return groups;
  for (auto& group : groups) {
    group.list = [list = group.list, prefix = std::string(variant.name) + " "] {
      auto named = list();
      for (auto& candidate : named) candidate.name.insert(0, prefix);
      return named;
    };
  }
  return groups;
}
template Candidates<ConvOperands> candidates_of(Device&, const Variant<ConvCall>&, const ConvCall&);
template Candidates<MatmulOperands> candidates_of(Device&, const Variant<MatmulCall>&,
                                                  const MatmulCall&);

template <class Problem, class Operands>
Choice<Operands> Libraries::choose(const Problem& problem,
                                   std::map<std::string, Choice<Operands>>& known) {
  constexpr bool kIsConvolution = std::is_same_v<Problem, ConvProblem>;
  check_problem(problem);
  const auto& kernel = kernel_of(problem);
  const Call<Problem, Operands> call = {problem};
  auto serving = kernel.serving(device_, call);
  const std::string request = requested_variant(
      device_.tuning, {problem.key(), kernel.name, kIsConvolution ? "conv" : "all", "all"});
  std::string key = setting(kIsConvolution) + problem.key(), newcomers;
  if (const auto* forced = forced_variant(kernel, request, serving); forced && serving.size() > 1) {
    serving = {forced};
    key += fmt::format(" as {}", forced->name);
  }
  for (const auto& added : detail::registered_variants<Call<Problem, Operands>>[kernel.name]) {
    if (std::ranges::count(serving, &added) > 0) newcomers += fmt::format(" with {}", added.name);
  }
  const std::string known_as = fmt::format("{}{} on {}", key, newcomers, device_.threads);
  if (known.contains(known_as)) return known.at(known_as);

  if (!chooser_) {
    const auto listed = candidates_of(device_, *serving[0], call).at(0).list();
    return known[known_as] = {serving[0]->name, listed.at(0).build()};
  }
  // A library's last resorts follow its own groups, so that no other variant hides them.
  std::stable_partition(serving.begin(), serving.end(),
                        [](const auto* variant) { return variant->is_library; });
  Candidates<Operands> candidates;
  for (const auto* variant : serving) {
    std::ranges::move(candidates_of(device_, *variant, call), std::back_inserter(candidates));
  }
  PlanTrial trial(device_);
  const NamedPlan<Operands> best =
      chooser_->choose<Operands>({key, std::move(candidates), trial.prepare(problem),
                                  [&](const auto& run) { return trial.judge(run); }, newcomers});
  return known[known_as] = {variant_of(best.name, serving), best.plan};
}

Choice<ConvOperands> Libraries::choose(const ConvProblem& problem) {
  return choose(problem, convolutions_);
}

Choice<MatmulOperands> Libraries::choose(const MatmulProblem& problem) {
  return choose(problem, products_);
}

std::string Libraries::choose_by_name(const std::string& problem,
                                      const std::function<PlanRequest<NoOperands>()>& request) {
  const std::string key = setting(/*is_convolution=*/false) + problem;
  if (others_.contains(key)) return others_.at(key);
  PlanRequest<NoOperands> keyed = request();
  keyed.key = key;
  return others_[key] = chooser_.value().choose(keyed).name;
}

void Libraries::prefer(const PlanChoices& choices) {
  if (!chooser_) return;
  for (const auto& [key, choice] : choices) {
    const auto current = chooser_->choices().find(key);
    if (current == chooser_->choices().end() || current->second == choice) continue;
    // A plan may be made of others, so all are made again. Their choices stay.
    convolutions_.clear();
    products_.clear();
    others_.clear();
  }
  chooser_->prefer(choices);
}

Candidates<ConvOperands> Libraries::vendor_candidates(const ConvProblem& /*problem*/) {
  fail("{} has no cuDNN", device_.name());
}

Candidates<MatmulOperands> Libraries::vendor_candidates(const MatmulProblem& /*problem*/) {
  fail("{} has no cuBLASLt", device_.name());
}

}  // namespace ddpm
