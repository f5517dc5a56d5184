// Sums between GPUs. The definitions exist only in a build with NCCL.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "kernels/core/device.h"

namespace ddpm::cuda {

// Names a communicator: one rank makes it, and all ranks join with it.
using NcclId = std::array<std::byte, 128>;
NcclId new_nccl_id();

class NcclCommunicator {
 public:
  virtual ~NcclCommunicator() = default;
  // In place, queued on the device's current stream. It can be captured; destroy the graphs that
  // hold a sum before the communicator.
  virtual void all_reduce(float* values, int64_t count) = 0;
};

// Collective: returns when every rank has joined and a first sum has come back right.
std::unique_ptr<NcclCommunicator> join_nccl(Device& device, const NcclId& id, int rank, int size);

}  // namespace ddpm::cuda
