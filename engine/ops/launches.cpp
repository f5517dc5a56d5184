#include "engine/ops/launches.h"

#include <numeric>

#include "kernels/core/check.h"
#include "kernels/nn/elementwise.h"

namespace ddpm {

void launch_add_row(const Tensor& out, const Tensor& x, const Tensor& row) {
  launch(kernels::add_row, [=](Operands& use) {
    return kernels::AddRow{out.count(), static_cast<int>(row.count()), use.write(out), use.read(x),
                           use.read(row)};
  });
}

void launch_product(const Product& p) {
  const size_t in_size = size_of(p.a.tensor.type()), out_size = size_of(p.c.tensor.type());
  const size_t a_skip = p.a.first * in_size, b_skip = p.b.first * in_size;
  const size_t c_skip = p.c.first * out_size;
  const MatmulProblem problem = {
      .m = p.m,
      .n = p.n,
      .k = p.k,
      .batch = p.batch,
      .a = p.a.layout,
      .b = p.b.layout,
      .c = p.c.layout,
      .input_type = p.a.tensor.type(),
      .output_type = p.c.tensor.type(),
      .alpha = p.alpha,
      .bias = static_cast<bool>(p.bias),
      .addend = static_cast<bool>(p.addend),
      .alignment = static_cast<int>(std::gcd(a_skip | b_skip | c_skip, size_t{16})),
      .join = p.a_right ? p.k - p.a_right.dim(-1) : 0};
  const size_t a_bytes = p.batch * p.m * p.k * in_size - p.a_right.bytes();
  const size_t c_bytes = p.batch * p.m * p.n * out_size;
  launch_planned(problem, p.stream, p.b.tensor, p.b_is_a_weight,
                 [=](Operands& use, const Tensor& b) {
                   return MatmulOperands{
                       .a = advanced(use.read_part(p.a.tensor, a_bytes).data, a_skip),
                       .b = advanced(use.read_part(b, p.batch * p.k * p.n * in_size).data, b_skip),
                       .c = advanced(use.write_part(p.c.tensor, c_bytes).data, c_skip),
                       .bias = use.read(p.bias).data,
                       .addend = advanced(use.read_part(p.addend, c_bytes).data, c_skip),
                       .a_right = use.read(p.a_right).data};
                 });
}

Tensor workspace_of(size_t bytes) {
  return bytes == 0 ? Tensor{} : Tensor::empty({ceil_div(static_cast<int64_t>(bytes), 4)});
}

void require_real(const char* op, const Tensor& tensor) {
  DDPM_REQUIRE(tensor && is_float(tensor.type()),
               "{}: expected an f32 or bf16 tensor, not {} (f16 is taken too)", op,
               describe(tensor));
}

void require_weight(const char* op, const Tensor& weight, const Shape& shape) {
  DDPM_REQUIRE(!weight || (weight.shape() == shape && weight.type() == DType::f32),
               "{}: expected a weight f32{}, not {}", op, describe(shape), describe(weight));
}

void require_alike(const char* op, const Tensor& tensor, const Tensor& like) {
  DDPM_REQUIRE(!tensor || (tensor.shape() == like.shape() && tensor.type() == like.type()),
               "{}: {} does not match {}", op, describe(tensor), describe(like));
}

int64_t joined_width(const char* op, const Joined& x) {
  require_real(op, x.first);
  DDPM_REQUIRE(x.first.rank() > 0, "{}: {} has no axis of channels", op, describe(x.first));
  if (!x.second) return x.first.dim(-1);
  DDPM_REQUIRE(x.second.type() == x.first.type() && x.second.rank() > 0 &&
                   x.second.shape() == with_last_axis(x.first.shape(), x.second.dim(-1)),
               "{}: {} and {} cannot be joined", op, describe(x.first), describe(x.second));
  return x.first.dim(-1) + x.second.dim(-1);
}

Shape with_last_axis(Shape shape, int64_t length) {
  shape.back() = length;
  return shape;
}

}  // namespace ddpm
