// Ops that work element by element, and the sum of all elements.
#include "kernels/nn/elementwise.h"

#include "engine/ops/launches.h"

namespace ddpm {
namespace {

Tensor empty_like(const Tensor& x) { return Tensor::empty(x.shape(), x.type()); }

// a·x + b·y + c
Tensor combined(const char* op, const Combination& terms) {
  require_real(op, terms.x);
  require_alike(op, terms.y, terms.x);
  const Tensor out = empty_like(terms.x);
  launch_combine(out, terms);
  return with_gradient(out, {terms.x, terms.y}, [=](const Gradient& dy) {
    if (terms.x.needs_grad())
      add_gradient(terms.x, terms.a == 1 ? dy : Gradient{terms.a * dy.values});
    if (terms.y.needs_grad())
      add_gradient(terms.y, terms.b == 1 ? dy : Gradient{terms.b * dy.values});
  });
}

Tensor activated(const Kernel<kernels::Activation>& kernel, const Tensor& x) {
  require_real(kernel.name, x);
  const auto value_or_gradient = [&kernel, x](const Tensor& dy) {
    Tensor out = empty_like(x);
    launch(kernel, [=](Operands& use) {
      return kernels::Activation{x.count(), use.write(out), use.read(x), use.read(dy)};
    });
    return out;
  };
  return with_gradient(value_or_gradient({}), {x}, [=](const Gradient& dy) {
    add_gradient(x, {value_or_gradient(dy.values)});
  });
}

Tensor scaled_sum(const char* op, const Tensor& x, float scale) {
  require_real(op, x);
  const Tensor total = Tensor::empty({});
  launch_column_sums(x, 1, scale, {total}, {}, StreamId::main);
  return with_gradient(total, {x}, [=](const Gradient& dy) {
    const Tensor dx = empty_like(x);
    launch_add_row(dx, {}, scale * dy.values);
    add_gradient(x, {dx});
  });
}

}  // namespace

Tensor operator+(const Tensor& x, const Tensor& y) {
  require_real("add", y);
  return combined("add", {.x = x, .y = y});
}

Tensor operator-(const Tensor& x, const Tensor& y) {
  require_real("subtract", y);
  return combined("subtract", {.x = x, .y = y, .b = -1});
}

Tensor operator*(float factor, const Tensor& x) { return combined("scale", {.x = x, .a = factor}); }

Tensor operator+(const Tensor& x, float constant) {
  return combined("add", {.x = x, .c = constant});
}

Tensor operator*(const Tensor& x, const Tensor& y) {
  require_real("multiply", y);
  require_alike("multiply", y, x);
  const Tensor out = empty_like(x);
  launch(kernels::multiply, [=](Operands& use) {
    return kernels::Multiply{x.count(), use.write(out), use.read(x), use.read(y)};
  });
  return with_gradient(out, {x, y}, [=](const Gradient& dy) {
    if (x.needs_grad()) add_gradient(x, {dy.values * y});
    if (y.needs_grad()) add_gradient(y, {dy.values * x});
  });
}

Tensor silu(const Tensor& x) { return activated(kernels::silu, x); }

Tensor gelu(const Tensor& x) { return activated(kernels::gelu, x); }
Tensor gelu_tanh(const Tensor& x) { return activated(kernels::gelu_tanh, x); }

Tensor cast(const Tensor& x, DType type) {
  require_real("cast", x);
  if (x.type() == type) return x;
  const Tensor out = Tensor::empty(x.shape(), type);
  require_real("cast", out);
  launch_combine(out, {.x = x});
  return with_gradient(out, {x},
                       [=](const Gradient& dy) { add_gradient(x, {cast(dy.values, x.type())}); });
}

Tensor sum(const Tensor& x) { return scaled_sum("sum", x, 1); }

Tensor mean(const Tensor& x) { return scaled_sum("mean", x, 1.0F / static_cast<float>(x.count())); }

}  // namespace ddpm
