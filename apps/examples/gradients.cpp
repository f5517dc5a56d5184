// Tensors and gradients. Outside a Program, every op runs at once.
#include <iostream>

#include "engine/ops.h"

int main() {
  using ddpm::Tensor;
  const Tensor x = Tensor::from({1, 2, 3, 4}, {2, 2});
  const Tensor w = Tensor::from({1, -1}, {2, 1}).requires_grad();
  const Tensor y = matmul(x, w);
  const Tensor loss = mean(y * y);
  loss.backward();
  std::cout << "loss  " << loss << "\ndL/dw " << w.grad() << "\n";
}
