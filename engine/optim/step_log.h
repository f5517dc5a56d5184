// What the last training steps came to, kept on the device so that the host need not wait for each.
#pragma once

#include <vector>

#include "engine/adam.h"
#include "kernels/optim/log_step.h"

namespace ddpm {

struct AdamInternals {
  static const Tensor& state(const Adam& adam) { return adam.state_; }
  static const Tensor& loss_scale(const Adam& adam) { return adam.loss_scale_; }
};

class StepLog {
 public:
  static constexpr int kCapacity = 256;  // the most steps that may run between two readings

  StepLog();

  // The last launch of a step. It also moves `randomness` on to the next step.
  void record(const Tensor& loss, const Adam& adam, const Randomness& randomness) const;
  // Waits for the device. Steps count from 0.
  std::vector<kernels::StepRecord> read(int64_t first_step, int count) const;

 private:
  Tensor ring_;
};

}  // namespace ddpm
