// Choosing attention's variant for a shape, as convolutions' are chosen: checked, timed and stored.
#include "engine/ops/attention.h"
#include "engine/ops/attention_trial.h"
#include "engine/program/recording.h"
#include "kernels/core/libraries.h"

namespace ddpm {
namespace {

// Memory is planned for the first variant. Past this, the scores would not fit in what is spare.
constexpr double kMostScoreBytes = 128 << 20;

std::vector<std::string> attention_variants(const kernels::AttentionShape& shape,
                                            bool with_backward) {
  const Device& device = *current_device();
  const auto backward = kernels::attention_backward.serving(device, {{shape}});
  std::vector<std::string> names;
  for (const auto* variant : kernels::attention.serving(device, {{shape}})) {
    const std::string name = variant->name;
    const auto is_its_pair = [&](const auto* other) { return name == other->name; };
    if (!with_backward || std::ranges::any_of(backward, is_its_pair)) names.push_back(name);
  }
  const bool has_mma = !names.empty() && names[0] == "mma";
  names.insert(names.begin() + (has_mma ? 1 : 0), "plain");
  return names;
}

std::string requested_attention(const kernels::AttentionShape& shape) {
  const Tuning& tuning = current_device()->tuning;
  const std::string forward = requested_variant(tuning, {"attention"});
  const std::string backward = requested_variant(tuning, {"attention_backward"});
  DDPM_REQUIRE(forward.empty() || backward.empty() || forward == backward,
               "attention={} cannot go with attention_backward={}: the passes are chosen as a pair",
               forward, backward);
  std::string request = requested_variant(tuning, {shape.key(), "attention", "attention_backward"});
  if (!request.empty()) return request;
  // Only the plain variant launches these.
  if (!requested_variant(tuning, {"softmax", "softmax_backward", "regroup_heads"}).empty()) {
    return "plain";
  }
  return requested_variant(tuning, {"all"});
}

class AttentionPlan final : public Plan<NoOperands> {
 public:
  explicit AttentionPlan(std::function<void()> work) : work_(std::move(work)) {}
  size_t workspace_bytes() const override { return 0; }
  void run(const NoOperands& /*operands*/) const override { work_(); }

 private:
  std::function<void()> work_;
};

PlanRequest<NoOperands> attention_request(const kernels::AttentionShape& shape, bool with_backward,
                                          const std::vector<std::string>& variants) {
  const auto trial = std::make_shared<AttentionTrial>(shape, with_backward);
  PlanRequest<NoOperands> request = {
      .judge = [trial](const auto& run) { return trial->judge(run); }};
  std::vector<Candidate<NoOperands>> candidates;
  for (const std::string& name : variants) {
    candidates.push_back({name, [trial, name] {
                            return std::make_shared<AttentionPlan>([passes = trial->prepare(name)] {
                              passes.forward();
                              passes.backward();
                            });
                          }});
    if (name != "mma" && name != "plain") request.newcomers += " with " + name;
  }
  request.candidates = {{[candidates] { return candidates; }, static_cast<int>(variants.size())}};
  return request;
}

std::string chosen_attention(const kernels::AttentionShape& shape, bool with_backward,
                             std::vector<std::string> variants) {
  std::string problem = shape.key() + (with_backward ? " +backward" : "");
  const std::string request = requested_attention(shape);
  if (std::ranges::count(variants, request) > 0) {
    variants = {request};
    problem += " as " + request;
  }
  if (variants[0] == "mma" &&
      4.0 * shape.batch * shape.heads * shape.tokens * shape.tokens > kMostScoreBytes) {
    std::erase(variants, "plain");
  }
  Libraries& libraries = current_device()->libraries();
  // The plain variant's products have trials of their own.
  if (!libraries.times_candidates() || variants == std::vector<std::string>{"plain"}) {
    return variants[0];
  }
  const PausedRecording pause;
  return libraries.choose_by_name(
      problem, [&] { return attention_request(shape, with_backward, variants); });
}

}  // namespace

AttentionChoice choose_attention(const kernels::AttentionShape& shape, bool with_backward) {
  const std::vector<std::string> variants = attention_variants(shape, with_backward);
  const std::string chosen = chosen_attention(shape, with_backward, variants);
  const auto autotune_case = [&](const char* kernel, bool backward) {
    const double tensor_bytes =
        1.0 * shape.batch * shape.tokens * shape.channels() * size_of(shape.type);
    const int inputs = shape.stride == shape.channels() ? 2 : 3;
    const auto try_variant = [=](const std::string& variant, bool timed) {
      const PausedRecording pause;
      AttentionTrial trial(shape, backward);
      const AttentionTrial::Passes passes = trial.prepare(variant);
      VariantTrial result;
      result.verdict = trial.judge([&] {
        result.counters = passes.forward();
        if (backward) result.counters = passes.backward();
      });
      if (timed && result.counters.empty()) {
        result.milliseconds = milliseconds_each(backward ? passes.backward : passes.forward);
      }
      return result;
    };
    return std::make_shared<const AutotuneCase>(AutotuneCase{
        kernel, shape.key(), variants, chosen, "plain", (backward ? 4 : 2) * shape.product_flops(),
        (backward ? 8 : inputs + 1) * tensor_bytes, try_variant});
  };
  return {chosen, autotune_case("attention", false), autotune_case("attention_backward", true)};
}

}  // namespace ddpm
