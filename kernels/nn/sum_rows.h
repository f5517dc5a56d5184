// out[part, c] = scale · Σ x[r, c] over the rows r of one part, added in a fixed order.
// Bytes: x once. A tall matrix takes two launches: into many parts, then into one.
//
// Most such sums are far too small to fill a GPU, so one launch takes a table of them. A sum of one
// row is a cast, which is how a weight's gradient gets from 16 bits to its place.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

struct SumTarget {
  float* data = nullptr;
  bool accumulate = false;  // add to what is there
};

struct RowSum {
  int rows, columns;
  int parts = 1;
  float scale = 1;
  Input x;
  SumTarget out;
  // If given, it takes the right half of the columns: GroupNorm's γ and β share a sum.
  SumTarget right_half;
};

// No sum may touch what another writes.
struct SumRows {
  static constexpr int kMostSums = 56;  // a launch's arguments hold 4 KiB

  int count = 0;
  RowSum sums[kMostSums];
};
extern const Kernel<SumRows> sum_rows;

}  // namespace ddpm::kernels
