// Summing over the processes of a job, inside a recorded step.
#pragma once

#include "engine/tensor.h"
#include "kernels/cluster/process_group.h"

namespace ddpm {

// Large enough to fill a link, small enough that the first can leave early in the backward pass.
constexpr int64_t kBucketElements = 4 << 20;

// Replaces a flat fp32 array by its sum over the ranks, in buckets. Each bucket is moved up to
// just after the last launch that writes into it, and runs beside the rest of the backward pass.
void sum_over_ranks(ProcessGroup& group, const Tensor& flat,
                    int64_t bucket_elements = kBucketElements);

}  // namespace ddpm
