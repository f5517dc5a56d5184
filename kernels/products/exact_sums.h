// Single elements of a convolution or a product of noise, in float64.
#pragma once

#include "kernels/core/products.h"

namespace ddpm {

// Of each operand's noise (see trial_kernels.h).
enum NoiseSeed : uint32_t { kFirstSeed, kSecondSeed, kBiasSeed, kAddendSeed, kRightSeed };

struct ExactSum {
  int64_t place = 0;  // in the result
  double value = 0;
  double squares = 0;  // of the terms

  void add(double term) {
    value += term;
    squares += term * term;
  }
};

// The result's elements are counted without the gaps between its rows.
ExactSum exact_sum(const ConvProblem& problem, int64_t place);
ExactSum exact_sum(const MatmulProblem& problem, int64_t number);

}  // namespace ddpm
