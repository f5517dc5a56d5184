// out[part, c] = scale · Σ x[r, c] over the rows r of one part, added in a fixed order.
// Bytes: x once. A tall matrix takes two launches: into many parts, then into one.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

struct SumTarget {
  float* data = nullptr;
  bool accumulate = false;  // add to what is there
};

struct SumRows {
  int64_t rows;
  int columns;
  int parts = 1;
  float scale = 1;
  Input x;
  SumTarget out;
  // If given, it takes the right half of the columns: GroupNorm's γ and β share a launch.
  SumTarget right_half;
};
extern const Kernel<SumRows> sum_rows;

}  // namespace ddpm::kernels
