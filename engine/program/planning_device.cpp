#include "engine/program/planning_device.h"

#include <algorithm>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

template <class Operands>
class NoPlan final : public Plan<Operands> {
  size_t workspace_bytes() const override { return 0; }
  void run(const Operands&) const override { fail("nothing can run on the planning device"); }
};

}  // namespace

PlanningDevice::PlanningDevice() {
  precision = Precision::bf16;
  tuning.for_gpu = true;
}

PlanningDevice::PlanningDevice(std::shared_ptr<Device> real) {
  precision = real->precision;
  tuning = real->tuning;
  threads = real->threads;
  multiprocessors = real->multiprocessors;
  shared_memory_bytes = real->shared_memory_bytes;
  // A GPU's libraries would time their plans, on memory that may not be there.
  if (!real->is_cuda()) real_cpu_ = std::move(real);
}

void PlanningDevice::refuse() { fail("nothing can run on the planning device"); }

Device::Memory PlanningDevice::allocate(size_t bytes) {
  *held_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, *held_bytes_);
  // An address to count from, which is never read.
  alignas(256) static std::byte nowhere;
  return {&nowhere, [held = held_bytes_, bytes](void*) { *held -= bytes; }};
}

std::shared_ptr<const ConvPlan> PlanningDevice::plan(const ConvProblem& problem) {
  convolutions_.push_back(problem);
  if (real_cpu_) return real_cpu_->libraries().plan(problem);
  return std::make_shared<NoPlan<ConvOperands>>();
}

std::shared_ptr<const MatmulPlan> PlanningDevice::plan(const MatmulProblem& problem) {
  if (real_cpu_) return real_cpu_->libraries().plan(problem);
  return std::make_shared<NoPlan<MatmulOperands>>();
}

}  // namespace ddpm
