// Attention's variants as launches on tensors, and the choice between them.
#pragma once

#include "engine/ops/launches.h"
#include "kernels/nn/attention.h"

namespace ddpm {

// q, k and v side by side in `qkv`. Or, with one head, q alone there, and one
// tensor of its shape that serves as both k and v.
struct AttentionTensors {
  Tensor qkv;
  int heads = 1;
  Tensor keys_and_values = {};

  kernels::AttentionShape shape() const;
  // 0, 1 and 2 are q, k and v, as a batch of matrices with all heads in a row.
  Matrix part(int which) const;
};

struct Attended {
  Tensor y;
  std::function<AttentionTensors(const Tensor& dy)> gradient;  // launches the backward pass
};

// Matrix products around a softmax. It stores the scores, and serves every shape and type.
Attended attend_plainly(const AttentionTensors& in);
// By any variant's name.
Attended attend(const Choice<Workspace>& choice, const AttentionTensors& in, bool with_backward);

// Which passes a case times. The backward pass's results are checked wherever it has one.
enum class Passes { forward, backward, both };
// On noise, against float64. No Program may be recording when it is measured.
Case attention_case(const kernels::AttentionShape& shape, Passes passes);

// By the variant that the device chooses for both passes. It leaves the autograd graph alone.
Attended attend_as_chosen(const AttentionTensors& in, bool with_backward);

}  // namespace ddpm
