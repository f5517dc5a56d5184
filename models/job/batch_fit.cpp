#include "models/job/batch_fit.h"

#include "engine/program/memory_fit.h"
#include "engine/program/variant_requests.h"
#include "engine/tensor.h"
#include "kernels/core/option_name.h"

namespace ddpm {

size_t memory_for_rank(const Job& job) {
  return usable_bytes() / (current_device()->is_cuda() ? 1 : job.group.local_size());
}

int fitting_batch(std::optional<int64_t> given, int64_t usual, const Job& job,
                  const std::function<void(int)>& build) {
  const int wanted = static_cast<int>(given.value_or(usual));
  const size_t available = memory_for_rank(job);
  const auto fitting =
      static_cast<int>(-job.group.maximum(-largest_fitting_batch(wanted, available, build)));
  DDPM_REQUIRE_OPTIONS(fitting > 0, "even one image at a time {}: use a smaller model or `size`",
                       describe_shortage(available, [&] { build(1); }));
  DDPM_REQUIRE_OPTIONS(!given || fitting == wanted, "a batch of {} {}: use `batch = {}` or less",
                       wanted, describe_shortage(available, [&] { build(wanted); }), fitting);
  check_variant_requests([&] { build(fitting); });
  return fitting;
}

}  // namespace ddpm
