// Keeping clear of the wrong results that NVIDIA's release notes list for cuBLAS. A plan's trial
// cannot be relied on for these: some show only beside other work.
#pragma once

#include "kernels/products/libraries.h"

namespace ddpm::cuda {

struct CublasSetting {
  size_t version;  // 120603 for 12.6.3
  int capability;  // 90 for 9.0
  int algorithm, split;
  int cluster_blocks;
  bool has_part_of_the_card;  // under MPS
};

bool has_known_fault(const CublasSetting& setting, const MatmulProblem& problem);

// Two of cuDNN's engines call cuBLAS, and can end the context on capability 12.0 (PyTorch's pull
// request 191701).
inline bool cudnn_engine_may_fault(int64_t engine, int capability, size_t cublas_version) {
  return (engine == 58 || engine == 63) && capability == 120 && cublas_version < 130601;
}

// Whether a batch's matrices are shared or interleaved, for which cuBLAS has a fault on capability
// 12.0 (NVIDIA's number 6040940). No layer makes such a product, so every card takes the slow way.
bool batch_overlaps(const MatmulProblem& problem);
// Runs the batch as single products, with the plan that `libraries` gives for one.
PlanPointer<MatmulOperands> plan_one_by_one(Libraries& libraries, const MatmulProblem& problem);

}  // namespace ddpm::cuda
