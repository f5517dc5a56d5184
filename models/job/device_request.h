// Opening the device that a user has asked for, in words.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "models/job/job.h"

namespace ddpm {

struct DeviceRequest {
  std::optional<std::string> device, precision;
  std::optional<int64_t> threads;
  std::map<std::string, std::string> variants = {};  // as Tuning's; a run does not store them

  bool operator==(const DeviceRequest&) const = default;
};

// Opens the device, makes it current, and says which it is. Unless the request names a precision, a
// new training run takes fp16 on a card without bf16, and bf16 on a CPU where that is faster.
void start_device(const DeviceRequest& request, const Job& job, bool starts_a_run = false);

}  // namespace ddpm
