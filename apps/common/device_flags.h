// The device that --device, --precision, --threads and --variant ask for.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "apps/common/job.h"

namespace ddpm {

struct DeviceFlags {
  std::optional<std::string> device, precision;
  std::optional<int64_t> threads;
  std::map<std::string, std::string> variants = {};  // as Tuning's; a run does not store them
};

// Opens the device, makes it current, and says which it is. A new training run takes fp16 on a card
// without bf16, unless the flags name a precision.
void start_device(const DeviceFlags& flags, const Job& job, bool starts_a_run = false);

}  // namespace ddpm
