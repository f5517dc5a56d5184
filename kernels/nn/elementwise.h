// Kernels whose every output depends on one position of each input. Any operand is any float.
// Bytes: each operand once. An output may be one of the inputs.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

// out = a·x + b·y + c, where x and y are optional. It also casts, accumulates and fills.
struct Combine {
  int64_t count;
  Output out;
  Input x, y;
  float a = 1, b = 1, c = 0;
};
extern const Kernel<Combine> combine;

// out = x·y
struct Multiply {
  int64_t count;
  Output out;
  Input x, y;
};
extern const Kernel<Multiply> multiply;

// out = f(x), or dy·f′(x) when dy is given.
struct Activation {
  int64_t count;
  Output out;
  Input x, dy;
};
extern const Kernel<Activation> silu;  // x·σ(x)
extern const Kernel<Activation> gelu;  // x·Φ(x)
extern const Kernel<Activation> gelu_tanh;

// out[r, c] = x[r, c] + row[c], where x is optional.
struct AddRow {
  int64_t count;
  int columns;
  Output out;
  Input x, row;
};
extern const Kernel<AddRow> add_row;

}  // namespace ddpm::kernels
