#include "engine/optim/step_log.h"

#include "engine/ops/randomness.h"
#include "engine/storage.h"

namespace ddpm {

StepLog::StepLog() : ring_(zeroed_records<kernels::StepRecord>(kCapacity)) {}

void StepLog::record(const Tensor& loss, const Adam& adam, const Randomness& randomness) const {
  launch(kernels::log_step, [=, ring = ring_, state = AdamInternals::state(adam)](Operands& use) {
    return kernels::LogStep{use.read(loss).as<float>(), use.read(state).as<kernels::AdamState>(),
                            RandomnessInternals::clock(use, randomness),
                            use.write(ring).as<kernels::StepRecord>(), kCapacity};
  });
}

std::vector<kernels::StepRecord> StepLog::read(int64_t first_step, int count) const {
  const auto ring = download_records<kernels::StepRecord>(ring_);
  std::vector<kernels::StepRecord> records(count);
  for (int i = 0; i < count; ++i) records[i] = ring[(first_step + i) % kCapacity];
  return records;
}

}  // namespace ddpm
