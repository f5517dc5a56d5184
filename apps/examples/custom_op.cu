// A new op from outside the library: softplus, y = log(1 + eˣ), with its own kernel and gradient.
// nvcc builds it for both devices, and a C++ compiler for the CPU alone.
#include <cmath>
#include <iostream>

#include "engine/autograd.h"
#include "engine/ops.h"
#include "engine/program.h"
#include "kernels/core/parallel.h"

using namespace ddpm;

// 1. The kernel: its arguments, and what happens to element i.
struct Softplus {
  int64_t count;
  const float* x;
  const float* dy;  // null in the forward pass
  float* out;

  DDPM_BOTH void operator()(int64_t i) const {
    out[i] = dy ? dy[i] / (1 + expf(-x[i])) : fmaxf(x[i], 0) + log1pf(expf(-fabsf(x[i])));
  }
};

void run_softplus(Device& device, const Softplus& args) { for_each(device, args.count, args); }

const Kernel<Softplus> kSoftplus = {"softplus", {{{"plain", run_softplus}}}};

// 2. The launch. Addresses come only from `use`, which is how the memory plan learns of them.
Tensor launch_softplus(const Tensor& x, const Tensor& dy) {
  Tensor out = Tensor::empty(x.shape());
  launch(kSoftplus, [=](Operands& use) {
    return Softplus{x.count(), use.read(x).as<float>(), use.read(dy).as<float>(),
                    use.write(out).as<float>()};
  });
  return out;
}

// 3. The op, with its derivative beside it.
Tensor softplus(const Tensor& input) {
  const Tensor x = cast(input, DType::f32);
  return with_gradient(launch_softplus(x, {}), {x}, [=](const Gradient& dy) {
    add_gradient(x, {launch_softplus(x, dy.values)});
  });
}

int main() try {
  set_current_device(open_device());
  const Tensor x = Tensor::from({-2, 0, 2}, {3}).requires_grad();
  Tensor y;
  Program program([&] {
    y = softplus(x).keep();
    sum(y).backward();
  });
  program.run();
  std::cout << program.listing() << "y     " << y << "\ndy/dx " << x.grad() << "\n";
} catch (const Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
