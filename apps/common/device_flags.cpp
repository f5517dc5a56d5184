#include "apps/common/device_flags.h"

#include <algorithm>

#include "apps/common/names.h"

namespace ddpm {

void start_device(const DeviceFlags& flags, const Job& job, bool starts_a_run) {
  DeviceOptions options = {.name = flags.device.value_or("auto"),
                           .threads = static_cast<int>(flags.threads.value_or(0)),
                           .local_rank = job.group.local_rank()};
  if (flags.precision) options.precision = kPrecisions.parse(*flags.precision, "--precision");
  const auto device = open_device(options);
  if (starts_a_run && !flags.precision && device->is_cuda() && device->capability < 80) {
    device->precision = Precision::fp16;
  }
  device->tuning.variants = flags.variants;
  // Ranks that outnumber their cores would otherwise spin against each other.
  if (!flags.threads) device->threads = std::max(device->threads / job.group.local_size(), 1);
  set_current_device(device);
  job.group.attach(*device);
  job.notice(fmt::format("device: {}, {}{}", device->name(), kPrecisions.of(device->precision),
                         job.group.size() > 1 ? fmt::format(", {} ranks", job.group.size()) : ""));
}

}  // namespace ddpm
