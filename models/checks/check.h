// Whether a device computes what the CPU's plain code does: docs/checking.md.
#pragma once

#include "engine/check/agreement.h"
#include "kernels/devices/device_facts.h"
#include "models/job/job.h"

namespace ddpm {

struct CheckRequest {
  std::string model = "tiny";
  int batch = 8;
  bool every_precision = true;  // that the device has; or only its current one
  uint64_t seed = 0;
};

struct CheckResult {
  DeviceFacts facts;
  std::vector<std::pair<Precision, std::vector<Agreement>>> tables;

  int failures() const;
};

// For every precision, the device must have been opened in its default one.
CheckResult check_current_device(const CheckRequest& request, const Job& job);

}  // namespace ddpm
