// Matrix products.
#include "engine/ops/launches.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

Matrix rows_of(const Tensor& tensor) { return {tensor, {tensor.dim(-1)}}; }

// Calls `use(part, first)` for each part of x, where `first` is the weight's first column for it.
template <class Use>
void each_part(const Joined& x, Use&& use) {
  use(x.first, int64_t{0});
  if (x.second) use(x.second, x.first.dim(-1));
}

void linear_backward(const Joined& x, const Tensor& weight, const Tensor& dy) {
  const int64_t outputs = dy.dim(-1), rows = dy.count() / outputs, inputs = weight.dim(-1);
  const GradientTarget dw = gradient_target(weight);
  each_part(x, [&](const Tensor& part, int64_t first) {
    if (part.needs_grad()) {
      const Tensor dx = Tensor::empty(part.shape(), part.type());
      const Matrix columns = {weight_as(weight, dy.type()), {inputs}, first};
      launch_product({rows, part.dim(-1), outputs, rows_of(dy), columns, rows_of(dx)});
      add_gradient(part, {dx});
    }
    if (!dw.values) return;
    launch_product({.m = outputs,
                    .n = part.dim(-1),
                    .k = rows,
                    .a = rows_of(dy).transposed(),
                    .b = rows_of(part),
                    .c = Matrix{dw.values, {inputs}, first},
                    .addend = dw.accumulate ? dw.values : Tensor{},
                    .stream = StreamId::side});
  });
}

}  // namespace

Tensor linear(const Joined& x, const Tensor& weight, const Tensor& bias, const Tensor& residual) {
  require_real("linear", weight);
  const int64_t inputs = joined_width("linear", x), outputs = weight.rank() > 0 ? weight.dim(0) : 1;
  const Shape fitting = weight.rank() == 4 ? Shape{outputs, 1, 1, inputs} : Shape{outputs, inputs};
  DDPM_REQUIRE(weight.shape() == fitting && weight.type() == DType::f32,
               "linear: expected a weight f32{}, not {}, for the input {}", describe(fitting),
               describe(weight), describe(with_last_axis(x.first.shape(), inputs)));
  require_weight("linear", bias, {outputs});
  const Tensor y = Tensor::empty(with_last_axis(x.first.shape(), outputs), x.first.type());
  require_alike("linear", residual, y);

  const Tensor w = weight_as(weight, y.type());
  const Tensor b = weight_as(bias, y.type());
  launch_product({.m = y.count() / outputs,
                  .n = outputs,
                  .k = inputs,
                  .a = rows_of(x.first),
                  .b = rows_of(w).transposed(),
                  .c = rows_of(y),
                  .bias = b,
                  .addend = residual,
                  .a_right = x.second,
                  .b_is_a_weight = true});
  return with_gradient(y, {x.first, x.second, weight, bias, residual}, [=](const Gradient& dy) {
    add_gradient(residual, dy);
    linear_backward(x, weight, dy.values);
    add_bias_gradient(bias, dy);
  });
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  require_real("matmul", a);
  DDPM_REQUIRE(a.rank() == 2 && b.rank() == 2 && a.dim(1) == b.dim(0) && a.type() == b.type(),
               "matmul: cannot multiply {} by {}", describe(a), describe(b));
  const auto product = [](const Matrix& left, const Matrix& right, int64_t m, int64_t n) {
    Tensor out = Tensor::empty({m, n}, left.tensor.type());
    launch_product({m, n, left.tensor.count() / m, left, right, rows_of(out)});
    return out;
  };
  const int64_t m = a.dim(0), k = a.dim(1), n = b.dim(1);
  return with_gradient(product(rows_of(a), rows_of(b), m, n), {a, b}, [=](const Gradient& dy) {
    if (a.needs_grad())
      add_gradient(a, {product(rows_of(dy.values), rows_of(b).transposed(), m, k)});
    if (b.needs_grad())
      add_gradient(b, {product(rows_of(a).transposed(), rows_of(dy.values), k, n)});
  });
}

}  // namespace ddpm
