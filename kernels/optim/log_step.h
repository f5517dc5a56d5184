// The end of a training step: notes how it went in a ring that the host reads now and then, and
// moves the clock on. So the host need not wait for each step.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/random.h"
#include "kernels/optim/adam_ema.h"

namespace ddpm::kernels {

struct StepRecord {
  float loss, gradient_norm, learning_rate;
  float loss_scale = 1;
};

struct LogStep {
  const float* loss;
  const AdamState* adam;
  Clock* clock;
  StepRecord* ring;  // step s goes to entry s mod ring_size
  uint32_t ring_size;
};
extern const Kernel<LogStep> log_step;

}  // namespace ddpm::kernels
