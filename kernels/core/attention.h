// Attention that never stores its scores. For each image and head, with scale = 1/√width:
//
//   s = scale·q·kᵀ        log_sum = log Σ exp(s)        p = exp(s − log_sum)        y = p·v
//
//   row_dot = Σ dy·y      ds = p·(dy·vᵀ − row_dot)
//   dq = scale·ds·k       dk = scale·dsᵀ·q              dv = pᵀ·dy
//
// Layout: [batch, tokens, heads, width]. Rows of q, k, v and their gradients lie `stride` apart.
// Bytes: forward reads q, k and v and writes y. Backward reads those and dy, and writes three.
#pragma once

#include <cmath>
#include <string>

#include "kernels/core/dtype.h"

namespace ddpm::kernels {

struct AttentionShape {
  int batch, tokens, heads, width;
  int stride;
  DType type;

  DDPM_BOTH int channels() const { return heads * width; }
  // k and v are one tensor, and q is another.
  bool shares_keys() const { return stride == channels(); }
  DDPM_BOTH float scale() const { return 1 / sqrtf(static_cast<float>(width)); }
  // Of one product, of which forward needs two and backward four.
  double product_flops() const { return 2.0 * batch * tokens * tokens * channels(); }
  std::string key() const {
    using std::to_string;
    return std::string("attention ") + name_of(type) + " " + to_string(batch) + "x" +
           to_string(tokens) + " " + to_string(heads) + "x" + to_string(width) + " stride" +
           to_string(stride);
  }
};

struct AttentionInputs {
  AttentionShape shape;
  const void *q, *k, *v;
};

struct Attention : AttentionInputs {
  void* y;
  float* log_sums;  // [batch, tokens, heads], or null
};

struct AttentionBackward : AttentionInputs {
  const void* dy;
  const float *log_sums, *row_dots;  // [batch, tokens, heads]
  void *dq, *dk, *dv;
  // Only the library's own variants get a workspace. Where k is v, only they are given one place
  // for both dk and dv, and write the sum there.
  float* workspace = nullptr;
};

}  // namespace ddpm::kernels
