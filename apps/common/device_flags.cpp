#include "apps/common/device_flags.h"

#include "models/diffusion/names.h"

namespace ddpm {

void start_device(const DeviceFlags& flags, const Job& job, bool starts_a_run) {
  DeviceOptions options = {.name = flags.device.value_or("auto"),
                           .threads = static_cast<int>(flags.threads.value_or(0))};
  if (flags.precision) options.precision = kPrecisions.parse(*flags.precision, "--precision");
  const auto device = open_device(options, job.group);
  if (starts_a_run && !flags.precision && device->is_cuda() && device->capability < 80) {
    device->precision = Precision::fp16;
  }
  device->tuning.variants = flags.variants;
  set_current_device(device);
  job.notice(fmt::format("device: {}, {}{}", device->name(), kPrecisions.of(device->precision),
                         job.group.size() > 1 ? fmt::format(", {} ranks", job.group.size()) : ""));
}

}  // namespace ddpm
