// The autograd graph, and what the engine's own ops use to avoid passes over memory.
#pragma once

#include <memory>
#include <vector>

#include "engine/autograd.h"

namespace ddpm {

struct Node {
  ~Node();

  uint64_t order = 0;  // a node is made after its inputs, so falling order is the tape reversed
  std::vector<std::shared_ptr<Node>> inputs;
  std::function<void(const Gradient&)> backward;
  std::vector<Gradient> pending;
  Tensor shared_gradient;

  // Of a leaf.
  Tensor leaf_gradient;
  bool written = false;  // since `zero_grad`; known when recording, so nothing is ever zeroed
  Tensor rounded;        // a parameter's 16-bit copy, if the optimiser keeps one
};

Tensor make_leaf(const Tensor& values, Tensor gradient, Tensor rounded);

// Removes up to `most` of the tensor's pending gradients, for a kernel that can add them to its
// own result on the way.
std::vector<Tensor> take_pending_gradients(const Tensor& tensor, size_t most);

// Where a kernel should put the fp32 gradient of a weight: for a leaf, its final place.
struct GradientTarget {
  Tensor values;  // absent if none is needed
  bool accumulate = false;
};
GradientTarget gradient_target(const Tensor& weight);

// One zeroed fp32 buffer, into which each op that read a part of the tensor adds its part.
Tensor shared_gradient(const Tensor& tensor);

// The weight's values as `type`: itself, its rounded copy, or a cast.
Tensor weight_as(const Tensor& weight, DType type);

}  // namespace ddpm
