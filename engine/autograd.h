// Reverse-mode differentiation, as an op's author sees it.
//
// A tensor's gradient is a list of pending buffers, so an op that only passes a gradient on (a
// residual connection, say) launches nothing. Whatever is still separate when the tensor's own
// turn comes is added then, so fusing additions is never needed for a right result.
#pragma once

#include <functional>
#include <vector>

#include "engine/tensor.h"

namespace ddpm {

struct Gradient {
  // Shaped and typed as the tensor that it belongs to. It may be shared: never write to it.
  Tensor values;
  // Optional: a short fp32 matrix whose rows add up to the sum of `values` over all axes but the
  // last. A bias gradient then needs no pass over `values`.
  Tensor partial_sums = {};
  // True for the 1 that `backward()` starts from.
  bool is_one = false;
};

// Returns `output`, tied to `inputs` if any of them needs a gradient. `backward` gets the output's
// whole gradient, and calls `add_gradient` for each input that needs one.
Tensor with_gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                     std::function<void(const Gradient&)> backward);

// Whether `with_gradient` would tie an output to this tensor.
bool tracks_gradient(const Tensor& tensor);

// Does nothing if the tensor needs no gradient.
void add_gradient(const Tensor& tensor, Gradient gradient);

// Ops in its scope keep nothing for a backward pass.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool was_tracking_;
};

}  // namespace ddpm
