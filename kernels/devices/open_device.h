// Opening the CPU or a GPU by its name.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/core/device.h"

namespace ddpm {

struct DeviceOptions {
  std::string name = "auto";           // auto, cpu, cuda or cuda:N
  std::optional<Precision> precision;  // default: bf16 on a GPU that has it, else fp32
  int threads = 0;                     // 0: every core that this process may use
  int local_rank = 0;                  // which GPU `auto` and `cuda` take among a machine's
};

// `auto` takes a GPU when the build has CUDA and the machine has one.
std::shared_ptr<Device> open_device(const DeviceOptions& options = {});

}  // namespace ddpm
