#include "engine/program/planning_device.h"

#include <algorithm>

#include "engine/storage.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

template <class Operands>
class NoPlan final : public Plan<Operands> {
  size_t workspace_bytes() const override { return 0; }
  void run(const Operands&) const override { fail("nothing can run on the planning device"); }
};

template <class Args>
Candidates<typename Args::Operands> no_plan() {
  const auto build = [] { return std::make_shared<NoPlan<typename Args::Operands>>(); };
  return Offer<Args>::of({{"", build}}).groups;
}

}  // namespace

PlanningDevice::PlanningDevice() {
  precision = Precision::bf16;
  tuning.for_gpu = true;
  capability = 90;
}

PlanningDevice::PlanningDevice(const std::shared_ptr<Device>& real) : real_(real) {
  precision = real->precision;
  tuning = real->tuning;
  threads = real->threads;
  multiprocessors = real->multiprocessors;
  shared_memory_bytes = real->shared_memory_bytes;
  capability = real->capability;
  memory_bytes = real->memory_bytes;
}

bool Storage::is_on_current_device() const {
  if (device == current_device()) return true;
  const auto* planner = dynamic_cast<const PlanningDevice*>(current_device().get());
  return planner != nullptr && planner->stands_for(*device);
}

void PlanningDevice::refuse() { fail("nothing can run on the planning device"); }

Device::Memory PlanningDevice::allocate(size_t bytes) {
  *held_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, *held_bytes_);
  // An address to count from, which is never read.
  alignas(256) static std::byte nowhere;
  return {&nowhere, [held = held_bytes_, bytes](void*) { *held -= bytes; }};
}

Candidates<ConvOperands> PlanningDevice::AbsentLibraries::vendor_candidates(
    const ConvProblem& problem) {
  convolutions.push_back(problem);
  return no_plan<ConvCall>();
}

Candidates<MatmulOperands> PlanningDevice::AbsentLibraries::vendor_candidates(
    const MatmulProblem& /*problem*/) {
  return no_plan<MatmulCall>();
}

}  // namespace ddpm
