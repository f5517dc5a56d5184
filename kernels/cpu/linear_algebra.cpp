#include "kernels/cpu/linear_algebra.h"

#include <cblas.h>

#include "kernels/core/check.h"

// OpenBLAS includes LAPACK, but has no header for it. The last two are the lengths of the first
// two. NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void dsyev_(const char* job, const char* triangle, const blasint* side, double* matrix,
                       const blasint* leading, double* values, double* work,
                       const blasint* work_size, blasint* status, size_t, size_t);

namespace ddpm::cpu {

std::vector<double> dot_products(std::span<const double> a, std::span<const double> b,
                                 int64_t width) {
  const int64_t rows = std::ssize(a) / width, columns = std::ssize(b) / width;
  std::vector<double> result(rows * columns);
  cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, columns, width, 1, a.data(), width,
              b.data(), width, 0, result.data(), columns);
  return result;
}

Eigen symmetric_eigen(std::vector<double> matrix, int side, bool with_vectors) {
  const blasint n = side, work_size = 66 * n;  // room for blocks of 64 columns
  std::vector<double> values(side), work(work_size);
  blasint status = 0;
  dsyev_(with_vectors ? "V" : "N", "U", &n, matrix.data(), &n, values.data(), work.data(),
         &work_size, &status, 1, 1);
  DDPM_REQUIRE(status == 0, "LAPACK found no eigenvalues for a matrix of side {} (status {})", side,
               status);
  if (!with_vectors) matrix.clear();
  return {std::move(values), std::move(matrix)};
}

}  // namespace ddpm::cpu
