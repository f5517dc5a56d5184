#include "kernels/cpu/blas.h"

#include <cblas.h>

namespace ddpm::cpu {
namespace {

// OpenBLAS's OpenMP build follows `for_each_task`. Its pthread build has to be told.
bool keep_blas_on_one_thread() {
  if (openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(1);
  return true;
}

CBLAS_TRANSPOSE transpose_flag(const BlasMatrix& matrix) {
  return matrix.transposed ? CblasTrans : CblasNoTrans;
}

}  // namespace

void gemm(int64_t rows, int64_t columns, int64_t depth, float alpha, const BlasMatrix& left,
          const BlasMatrix& right, bool accumulate, float* result, int64_t result_leading) {
  [[maybe_unused]] static const bool once = keep_blas_on_one_thread();
  cblas_sgemm(CblasColMajor, transpose_flag(left), transpose_flag(right), rows, columns, depth,
              alpha, left.data, left.leading, right.data, right.leading, accumulate ? 1.0F : 0.0F,
              result, result_leading);
}

std::string blas_version() { return openblas_get_config(); }

}  // namespace ddpm::cpu
