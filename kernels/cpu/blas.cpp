#include "kernels/cpu/blas.h"

#include <cblas.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "kernels/core/check.h"
#include "kernels/core/option_name.h"
#include "kernels/cpu/host_limits.h"
#include "kernels/cpu/tasks.h"

// OpenBLAS's pool. It exports these, but its header leaves them out.
extern "C" void* blas_memory_alloc(int);
extern "C" void blas_memory_free(void*);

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

int reserve_blas_buffers(int threads, bool was_asked_for) {
  const std::optional<int64_t> room = room_under_ulimits();
  if (!room) return threads;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  // Those that it took for threads of its own go back to the pool, all but one.
  static int64_t pooled = [] {
    const int own = openblas_get_num_threads(), others = omp_get_max_threads();
    openblas_set_num_threads(1);
    omp_set_num_threads(others);
    return openblas_get_parallel() == OPENBLAS_OPENMP ? own - 1 : 0;
  }();
  constexpr int64_t kBuffer = kBlasBufferBytes, kStack = 16 << 20, kSpare = 32 << 20;
  const int64_t fitting = (*room + pooled * kBuffer - kSpare) / (kBuffer + kStack);
  if (!was_asked_for) threads = static_cast<int>(std::clamp<int64_t>(fitting / 2, 1, threads));
  const int workers = std::min(threads, kMostWorkers);
  DDPM_REQUIRE(
      workers <= fitting,
      "computing on {} thread{} needs {} MiB more memory than this process's limit (ulimit "
      "-d or -v) leaves: raise it{}",
      threads, threads == 1 ? "" : "s",
      ceil_div(workers * (kBuffer + kStack) + kSpare - *room - pooled * kBuffer, 1 << 20),
      fitting > 0 ? ", or use " + option_name("threads", std::to_string(fitting)) : "");
  std::vector<void*> buffers(workers);
  for (void*& buffer : buffers) buffer = blas_memory_alloc(0);
  for (void* buffer : buffers) blas_memory_free(buffer);
  pooled = std::max<int64_t>(pooled, workers);
  return threads;
}

std::string blas_version() { return openblas_get_config(); }

}  // namespace ddpm::cpu
