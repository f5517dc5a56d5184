// The fp64 routines of BLAS and LAPACK that statistics on the host need. Matrices are row-major.
// They run on the calling thread, so call them inside `for_each_task`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ddpm::cpu {

// a·bᵀ, where both have rows of `width` values.
std::vector<double> dot_products(std::span<const double> a, std::span<const double> b,
                                 int64_t width);

struct Eigen {
  std::vector<double> values;   // rising
  std::vector<double> vectors;  // a row for each value, if they were asked for
};

Eigen symmetric_eigen(std::vector<double> matrix, int side, bool with_vectors);

}  // namespace ddpm::cpu
