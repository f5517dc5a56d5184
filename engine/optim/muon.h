// Muon's share of an optimiser's step: it turns the gradients of matrices into their updates.
#pragma once

#include <vector>

#include "engine/nn.h"

namespace ddpm {

class Muon {
 public:
  // A filter counts as [outputs, everything else].
  Muon(const std::vector<Parameters::Entry>& matrices, float momentum);

  // Both arrays are flat. `state` is the AdamState of this step.
  void replace_gradients(const Tensor& gradients, const Tensor& moments, const Tensor& state) const;

 private:
  // Matrices that each product takes as a batch. Smaller ones are padded with zeros, which stay
  // zeros and change nothing else.
  struct Stack {
    int64_t rows, columns;
    std::vector<Parameters::Entry> matrices;
    int64_t first = 0;

    int64_t count() const { return std::ssize(matrices); }
    double flops() const;
  };

  static std::vector<Stack> stacks_of(const std::vector<Parameters::Entry>& matrices);
  static void orthogonalise(const Stack& stack, Tensor from, Tensor to);

  float momentum_;
  bool in_fours_ = true, is_padded_ = false;
  int64_t stacked_values_ = 0;
  std::vector<Stack> stacks_;
  Tensor chunks_;
};

}  // namespace ddpm
