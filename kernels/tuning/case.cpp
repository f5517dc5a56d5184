#include "kernels/tuning/case.h"

#include <algorithm>

#include "kernels/tuning/trial_kernels.h"

namespace ddpm {
namespace {

class WorkWithoutWorkspace final : public Plan<Workspace> {
 public:
  explicit WorkWithoutWorkspace(std::function<void()> work) : work_(std::move(work)) {}
  size_t workspace_bytes() const override { return 0; }
  void run(const Workspace& /*workspace*/) const override { work_(); }

 private:
  std::function<void()> work_;
};

}  // namespace

void Trial::reset() {
  for (const LaunchOperand& operand : operands) {
    if (operand.is_result() && is_float(operand.type)) {
      fill_with_nan(device, {operand.address, operand.type}, operand.count());
    }
  }
}

void* Trial::add_noise(DType type, int64_t count, uint32_t seed, float spread) {
  void* values = add_result(type, count).address;
  operands.back().is_written = false;
  fill_with_noise(device, {values, type}, count, seed, spread);
  return values;
}

LaunchOperand Trial::add_result(DType type, int64_t count) {
  const size_t bytes = count * size_of(type);
  auto* address = static_cast<std::byte*>(memory_.emplace_back(device.allocate(bytes)).get());
  return operands.emplace_back(LaunchOperand{address, bytes, type, /*is_written=*/true});
}

Candidates<Workspace> Trial::only(const std::string& name,
                                  std::function<std::function<void()>()> build) {
  const Candidate<Workspace> candidate = {
      name, [build = std::move(build)] { return std::make_shared<WorkWithoutWorkspace>(build()); }};
  return {{[candidate] { return std::vector{candidate}; }, 1}};
}

std::vector<std::string> Case::variant_names() const {
  std::vector<std::string> names(variants.size());
  std::ranges::transform(variants, names.begin(), &CaseVariant::name);
  return names;
}

const CaseVariant* Case::find(const std::string& variant) const {
  const auto found = std::ranges::find(variants, variant, &CaseVariant::name);
  return found == variants.end() ? nullptr : &*found;
}

Case Case::narrowed_to(const CaseVariant& variant) const {
  Case narrowed = *this;
  narrowed.variants = {variant};
  return narrowed;
}

bool Row::is_better_than(const Row& other) const {
  const auto rank = [](const Row& row) {
    return std::tuple(row.accuracy.kind, !row.plan, row.milliseconds.value_or(INFINITY));
  };
  return rank(*this) < rank(other);
}

Row summary_of(const std::vector<Row>& rows, const CaseVariant& variant) {
  Row best = {variant.name, variant.name, Accuracy::wrong("it offers nothing")};
  std::optional<Accuracy> worst;
  for (const Row& row : rows) {
    if (row.variant != variant.name) continue;
    if (!worst || row.is_better_than(best)) best = row;
    if (!worst) worst.emplace();
    if (row.plan && !worst->is_worse_than(row.accuracy)) worst = row.accuracy;
  }
  if (best.plan && !variant.is_library) best.accuracy = *worst;
  return best;
}

}  // namespace ddpm
