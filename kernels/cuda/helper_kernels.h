// The two small kernels that the library plans need.
#pragma once

#include "kernels/core/device.h"
#include "kernels/core/libraries.h"

namespace ddpm::cuda {

// Values spread over ±1. A GPU multiplies zeros with less power, and so at a higher clock, which
// would make timings flatter some plans.
void fill_with_noise(Device& device, Output values, int64_t count);

// result += residual + bias[column], for plans that cannot add them themselves. Either may be
// null. Both have the result's type, and the residual its layout.
struct Epilogue {
  Output result;
  const void* residual;
  const void* bias;
  int64_t batch, rows, columns;
  MatrixLayout layout;
};
void add_epilogue(Device& device, const Epilogue& epilogue);

}  // namespace ddpm::cuda
