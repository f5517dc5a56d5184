#include "models/job/device_request.h"

#include "kernels/core/option_name.h"
#include "kernels/cpu/plans/plans.h"
#include "models/diffusion/names.h"

namespace ddpm {
namespace {

Precision precision_of_a_new_run(const Device& device, const Job& job) {
  const bool some_rank_is_slow = job.group.maximum(cpu::has_fast_bf16() ? 0 : 1) > 0;
  if (!device.is_cuda()) return some_rank_is_slow ? Precision::fp32 : Precision::bf16;
  return device.capability < 80 ? Precision::fp16 : device.precision;
}

}  // namespace

void start_device(const DeviceRequest& request, const Job& job, bool starts_a_run) {
  DeviceOptions options = {.name = request.device.value_or("auto"),
                           .threads = static_cast<int>(request.threads.value_or(0))};
  if (request.precision)
    options.precision = kPrecisions.parse(*request.precision, option_name("precision"));
  const auto device = open_device(options, job.group);
  if (starts_a_run && !request.precision) device->precision = precision_of_a_new_run(*device, job);
  device->tuning.variants = request.variants;
  set_current_device(device);
  job.notice(fmt::format("device: {}, {}{}", device->name(), kPrecisions.of(device->precision),
                         job.group.size() > 1 ? fmt::format(", {} ranks", job.group.size()) : ""));
}

}  // namespace ddpm
