// result += residual + bias[column], for plans that cannot add them themselves.
// Bytes: the result twice, and the residual once.
#pragma once

#include "kernels/core/products.h"

namespace ddpm {

// Either addend may be null. Both have the result's type, and the residual its layout.
struct Epilogue {
  Output result;
  const void* residual;
  const void* bias;
  int64_t batch, rows, columns;
  MatrixLayout layout;
};
void add_epilogue(Device& device, const Epilogue& epilogue);

}  // namespace ddpm
