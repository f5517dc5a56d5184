#pragma once

#include <cuda_runtime_api.h>

#include "kernels/core/check.h"

namespace ddpm::cuda {

// Clears the runtime's record of a failure that has been dealt with. Kernel launches are checked
// through that record, so the next one would otherwise take the blame.
inline void forget_last_error() { static_cast<void>(cudaGetLastError()); }

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  forget_last_error();
  fail("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

// For destructors, which cannot throw. Releasing only fails once the GPU has failed for good, and
// then every later call reports it.
inline void check_release(cudaError_t status) {
  if (status != cudaSuccess) forget_last_error();
}

}  // namespace ddpm::cuda
