// Turning integers into vectors, in fp32. These are a few rows each: latency, not bytes, counts.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

// out[n] = [sin(p·f), cos(p·f)], with f_i = 10000^(−i / (width/2 − frequency_shift)).
// An odd width ends in a zero.
struct Sinusoidal {
  int rows, width;
  float frequency_shift;
  bool cosines_first;
  Input positions;  // i32 or f32
  float* out;
};
extern const Kernel<Sinusoidal> sinusoidal;

// out[n] = table[index[n]]. An index outside the table gives NaN.
struct Lookup {
  int rows, width, entries;
  const int32_t* indices;
  const float* table;
  float* out;
};
extern const Kernel<Lookup> lookup;

// d_table[e] = Σ dy[n] over the n with index[n] = e. Each entry searches the batch for itself:
// atomic adds would make the rounding depend on timing.
struct LookupBackward {
  int rows, width, entries;
  const int32_t* indices;
  const float* dy;
  float* d_table;
  bool accumulate;
};
extern const Kernel<LookupBackward> lookup_backward;

}  // namespace ddpm::kernels
