#include "apps/common/job.h"

#include <fmt/core.h>

namespace ddpm {

void warn_of_schedule(const Schedule& schedule, const Job& job) {
  if (schedule.reaches_noise()) return;
  job.notice(fmt::format(
      "warning: this schedule does not reach noise (the last alpha_bar is {:.4f}), so samples will "
      "be poor: it needs more timesteps, a larger last beta, or the cosine schedule",
      schedule.alpha_bar(schedule.timesteps() - 1)));
}

}  // namespace ddpm
