#include "engine/ops/launches.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/check.h"
#include "kernels/nn/elementwise.h"
#include "kernels/nn/sum_rows.h"

namespace ddpm {
namespace {

kernels::SumTarget sum_target(Operands& use, const GradientTarget& target) {
  const Output out = target.accumulate ? use.update(target.values) : use.write(target.values);
  return {out.as<float>(), target.accumulate};
}

// Null stays null, as every address is while a launch only declares its operands.
template <class Void>
Void* advanced(Void* address, size_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return address ? static_cast<Byte*>(address) + bytes : address;
}

}  // namespace

void launch_combine(const Tensor& out, const Combination& terms, Lane lane) {
  const auto arguments = [=](Operands& use) {
    return kernels::Combine{
        out.count(), use.write(out), use.read(terms.x), use.read(terms.y), terms.a,
        terms.b,     terms.c};
  };
  launch(kernels::combine, arguments, lane);
}

void launch_add_row(const Tensor& out, const Tensor& x, const Tensor& row) {
  launch(kernels::add_row, [=](Operands& use) {
    return kernels::AddRow{out.count(), static_cast<int>(row.count()), use.write(out), use.read(x),
                           use.read(row)};
  });
}

void launch_column_sums(const Tensor& x, int64_t columns, float scale, const GradientTarget& out,
                        const GradientTarget& right_half, Lane lane) {
  constexpr int64_t kRowsOfOneLaunch = 1024;
  const int64_t rows = x.count() / columns;
  const bool tall = rows > kRowsOfOneLaunch;
  const int parts = tall ? static_cast<int>(std::min<int64_t>(rows / 256, 256)) : 1;
  const GradientTarget first = tall ? GradientTarget{Tensor::empty({parts, columns})} : out;
  const GradientTarget second = tall ? GradientTarget{} : right_half;
  const auto arguments = [=](Operands& use) {
    return kernels::SumRows{rows,
                            static_cast<int>(columns),
                            parts,
                            scale,
                            use.read(x),
                            sum_target(use, first),
                            sum_target(use, second)};
  };
  launch(kernels::sum_rows, arguments, lane);
  if (tall) launch_column_sums(first.values, columns, 1, out, right_half, lane);
}

void add_bias_gradient(const Tensor& bias, const Gradient& dy) {
  if (!bias.needs_grad()) return;
  launch_column_sums(dy.partial_sums ? dy.partial_sums : dy.values, bias.count(), 1,
                     gradient_target(bias), {}, Lane::side);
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
      .alignment = static_cast<int>(std::gcd(a_skip | b_skip | c_skip, size_t{16}))};
  const auto plan = current_device()->libraries().plan(problem);
  const Tensor workspace = workspace_of(plan->workspace_bytes());
  const size_t c_bytes = p.batch * p.m * p.n * out_size;

  const auto bind = [=](Operands& use) -> Launch::Work {
    const MatmulOperands operands = {
        advanced(use.read_part(p.a.tensor, p.batch * p.m * p.k * in_size).data, a_skip),
        advanced(use.read_part(p.b.tensor, p.batch * p.k * p.n * in_size).data, b_skip),
        advanced(use.write_part(p.c.tensor, c_bytes).data, c_skip),
        use.read(p.bias).data,
        advanced(use.read_part(p.addend, c_bytes).data, c_skip),
        use.scratch(workspace)};
    return [plan, operands](Device&) { plan->run(operands); };
  };
  submit({LaunchInfo{
              .name = "matmul", .shapes = problem.key(), .lane = p.lane, .flops = problem.flops()},
          bind});
}

Tensor workspace_of(size_t bytes) {
  return bytes == 0 ? Tensor{} : Tensor::empty({ceil_div(static_cast<int64_t>(bytes), 4)});
}

void require_real(const char* op, const Tensor& tensor) {
  DDPM_REQUIRE(tensor && (tensor.type() == DType::f32 || tensor.type() == DType::bf16),
               "{}: expected an f32 or bf16 tensor, not {}", op, describe(tensor));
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
  if (!x.second) return x.first.dim(-1);
  DDPM_REQUIRE(x.second.type() == x.first.type() &&
                   x.second.shape() == with_last_axis(x.first.shape(), x.second.dim(-1)),
               "{}: {} and {} cannot be joined", op, describe(x.first), describe(x.second));
  return x.first.dim(-1) + x.second.dim(-1);
}

Shape with_last_axis(Shape shape, int64_t length) {
  shape.back() = length;
  return shape;
}

}  // namespace ddpm
