// Turning integers into vectors.
#include "kernels/nn/embedding.h"

#include "engine/ops/launches.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

int checked_index_count(const char* op, const Tensor& indices) {
  DDPM_REQUIRE(indices.rank() == 1 && indices.type() == DType::i32,
               "{}: expected a vector of i32, not {}", op, describe(indices));
  return static_cast<int>(indices.count());
}

}  // namespace

Tensor sinusoidal(const Tensor& positions, int width, float frequency_shift, bool cosines_first) {
  DDPM_REQUIRE(
      positions.rank() == 1 && (positions.type() == DType::i32 || positions.type() == DType::f32),
      "sinusoidal: expected a vector of i32 or f32, not {}", describe(positions));
  const int rows = static_cast<int>(positions.count()), half = width / 2;
  DDPM_REQUIRE(half >= 1 && frequency_shift < static_cast<float>(half),
               "sinusoidal: a width of {} is too small for a frequency shift of {}", width,
               frequency_shift);
  Tensor y = Tensor::empty({rows, width});
  launch(kernels::sinusoidal, [=](Operands& use) {
    return kernels::Sinusoidal{
        rows, width, frequency_shift, cosines_first, use.read(positions), use.write(y).as<float>()};
  });
  return y;
}

Tensor embedding(const Tensor& table, const Tensor& indices) {
  const int rows = checked_index_count("embedding", indices);
  DDPM_REQUIRE(table.rank() == 2, "embedding: expected a table of two axes, not {}",
               describe(table));
  const auto entries = static_cast<int>(table.dim(0)), width = static_cast<int>(table.dim(-1));
  require_weight("embedding", table, {entries, width});
  const Tensor y = Tensor::empty({rows, width});
  launch(kernels::lookup, [=](Operands& use) {
    return kernels::Lookup{.rows = rows,
                           .width = width,
                           .entries = entries,
                           .indices = use.read(indices).as<int32_t>(),
                           .table = use.read_part(table, y.bytes()).as<float>(),
                           .out = use.write(y).as<float>()};
  });
  return with_gradient(y, {table}, [=](const Gradient& dy) {
    launch(kernels::lookup_backward, [=, d_table = gradient_target(table)](Operands& use) {
      return kernels::LookupBackward{.rows = rows,
                                     .width = width,
                                     .entries = entries,
                                     .indices = use.read(indices).as<int32_t>(),
                                     .dy = use.read(dy.values).as<float>(),
                                     .d_table = use.write(d_table.values).as<float>(),
                                     .accumulate = d_table.accumulate};
    });
  });
}

}  // namespace ddpm
