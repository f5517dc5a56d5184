#include "models/job/device_request.h"

#include "kernels/core/option_name.h"
#include "models/diffusion/names.h"

namespace ddpm {

void start_device(const DeviceRequest& request, const Job& job, bool starts_a_run) {
  DeviceOptions options = {.name = request.device.value_or("auto"),
                           .threads = static_cast<int>(request.threads.value_or(0))};
  if (request.precision)
    options.precision = kPrecisions.parse(*request.precision, option_name("precision"));
  const auto device = open_device(options, job.group);
  if (starts_a_run && !request.precision && device->is_cuda() && device->capability < 80) {
    device->precision = Precision::fp16;
  }
  device->tuning.variants = request.variants;
  set_current_device(device);
  job.notice(fmt::format("device: {}, {}{}", device->name(), kPrecisions.of(device->precision),
                         job.group.size() > 1 ? fmt::format(", {} ranks", job.group.size()) : ""));
}

}  // namespace ddpm
