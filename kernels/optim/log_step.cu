#include "kernels/optim/log_step.h"

#include "kernels/core/parallel.h"

namespace ddpm::kernels {
namespace {

struct LogStepBody : LogStep {
  static void run(Device& device, const LogStep& args) { for_each(device, 1, LogStepBody{args}); }

  DDPM_BOTH void operator()(int64_t) const {
    ring[clock->step++ % ring_size] = {*loss, adam->norm, adam->learning_rate, adam->loss_scale};
  }
};

}  // namespace

constinit const Kernel<LogStep> log_step = {"log_step", {{{"plain", LogStepBody::run}}}};

}  // namespace ddpm::kernels
