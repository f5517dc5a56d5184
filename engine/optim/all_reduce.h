// Summing over the processes of a job, inside a recorded step.
#pragma once

#include "engine/ops/sums.h"
#include "kernels/cluster/process_group.h"

namespace ddpm {

// Replaces a flat fp32 array by its sum over the ranks, in buckets. Each bucket is moved up to
// just after the last launch that writes into it, and runs beside the rest of the backward pass.
void all_reduce(ProcessGroup& group, const Tensor& flat, int64_t bucket_elements = kBucketElements);

}  // namespace ddpm
