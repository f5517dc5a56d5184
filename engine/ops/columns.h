// Handing a kernel the Columns of a matrix, and the place of their gradient.
#pragma once

#include "engine/ops.h"
#include "engine/program.h"
#include "kernels/core/check.h"
#include "kernels/nn/per_channel.h"

namespace ddpm {

// Throws unless the optional matrix has these columns for each image.
inline void require_columns(const char* op, const Columns& columns, int64_t batch, int64_t count) {
  const auto& [matrix, first] = columns;
  DDPM_REQUIRE(!matrix || (matrix.type() == DType::f32 && matrix.rank() == 2 && first >= 0 &&
                           matrix.dim(0) == batch && first + count <= matrix.dim(1)),
               "{}: {} does not hold f32[{}, {}] from column {}", op, describe(matrix), batch,
               count, first);
}

inline kernels::PerChannel<const float> read_columns(Operands& use, const Columns& columns,
                                                     int64_t count) {
  if (!columns.matrix) return {};
  const size_t bytes = sizeof(float) * columns.matrix.dim(0) * count;
  const auto* matrix = use.read_part(columns.matrix, bytes).as<float>();
  return {matrix ? matrix + columns.first : nullptr, columns.matrix.dim(1)};
}

inline kernels::PerChannel<float> add_to_columns(Operands& use, const Columns& columns,
                                                 int64_t count) {
  if (!columns.matrix) return {};
  const size_t bytes = 2 * sizeof(float) * columns.matrix.dim(0) * count;
  auto* matrix = use.write_part(columns.matrix, bytes).as<float>();
  return {matrix ? matrix + columns.first : nullptr, columns.matrix.dim(1)};
}

}  // namespace ddpm
