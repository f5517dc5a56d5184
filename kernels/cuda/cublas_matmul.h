// Matrix products through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include "kernels/tuning/candidates.h"
#include "kernels/tuning/streams.h"

namespace ddpm::cuda {

using CublasHandles = StreamHandles<cublasLtContext>;
std::shared_ptr<const CublasHandles> start_cublas(Device& device);

Candidates<MatmulOperands> cublas_candidates(const MatmulProblem& problem, Precision precision,
                                             const std::shared_ptr<const CublasHandles>& handles);

}  // namespace ddpm::cuda
