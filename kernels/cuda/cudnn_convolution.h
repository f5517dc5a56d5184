// Convolutions through cuDNN's graph API.
#pragma once

#include <optional>

#include "kernels/cuda/cudnn_descriptor.h"
#include "kernels/tuning/candidates.h"
#include "kernels/tuning/streams.h"

namespace ddpm::cuda {

using CudnnHandles = StreamHandles<cudnnContext>;
std::shared_ptr<const CudnnHandles> start_cudnn(Device& device);

// What to plan for: a GPU, or only the description of one. Plans for a description cannot run.
struct CudnnTarget {
  std::shared_ptr<const CudnnHandles> handles;
  std::optional<Descriptor> device_properties;
};

// The last group holds the fallback engines.
Candidates<ConvOperands> cudnn_candidates(const ConvProblem& problem, Precision precision,
                                          const CudnnTarget& target);

}  // namespace ddpm::cuda
