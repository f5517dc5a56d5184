// The simulator's only tie to the product: it observes each launch's operands, and returns its
// counts.
#include "kernels/tuning/observer.h"

#include "tests/simulator/runtime/call.h"

namespace simulator {
namespace {

ddpm::LaunchCounters observe(const std::string& kernel,
                             const std::vector<ddpm::LaunchOperand>& operands,
                             const std::function<void()>& start) {
  Declaration declared = {kernel, {}};
  for (const ddpm::LaunchOperand& operand : operands) {
    const uint64_t begin = address_of(operand.address);
    declared.operands.push_back(
        {{begin, begin + operand.bytes}, operand.is_written, operand.is_new});
  }
  struct Restore {
    std::shared_ptr<const Declaration> outer;
    ~Restore() { current_declaration = outer; }
  } const restore{std::exchange(current_declaration, std::make_shared<Declaration>(declared))};
  const Counts before = total_counts;
  start();
  ddpm::LaunchCounters counters;
  for (const auto& [name, count] : kCountNames) {
    if (total_counts.*count == before.*count) continue;
    counters[name] = static_cast<double>(total_counts.*count - before.*count);
  }
  return counters;
}

const bool kIsObserving = !ddpm::set_launch_observer(observe);

}  // namespace
}  // namespace simulator
