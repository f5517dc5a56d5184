// Products of layers' weights, on tensors. See kernels/nn/affine_products.h.
#pragma once

#include "engine/autograd/node.h"
#include "engine/program.h"

namespace ddpm {

// `rows` rows of a weight and of its optional bias, from `first_row` on.
struct AffineRows {
  Tensor weight, bias;
  int64_t first_row, rows, columns;
  bool transposed = false;

  AffineRows transpose() const { return {weight, bias, first_row, rows, columns, !transposed}; }
  AffineRows without_bias() const {
    return {weight, Tensor(), first_row, rows, columns, transposed};
  }
};

// to = alpha·left·right + [0 | addend]. The result's weight may be absent too.
struct AffineTerm {
  AffineRows to, left, right;
  float alpha = 1;
  Tensor addend = {};
  bool adds_to_weight = false, adds_to_bias = false;
};

// As few as will hold them.
std::vector<Launch> affine_launches(const std::vector<AffineTerm>& terms, StreamId stream);

}  // namespace ddpm
