// Opening a GPU. The definitions exist only in a build with CUDA.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/core/device.h"

namespace ddpm::cuda {

struct GpuCensus {
  int count = 0;
  std::string why_none;
  // A driver is installed but does not work. Its owner expects a GPU, not a quiet run on the CPU.
  bool driver_is_broken = false;
};

GpuCensus count_gpus();

std::shared_ptr<Device> make_device(int index, std::optional<Precision> precision);

// The N of cuda:N.
int index_of(const Device& gpu);

}  // namespace ddpm::cuda
