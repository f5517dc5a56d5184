// 3×3 convolutions of stride 1 by Winograd's algorithm.
//
// In F(4×4, 3×3), the image is cut into tiles of 4×4 outputs, each of which reads 6×6 inputs.
// Transformed, a tile and a filter both have 36 positions, and the convolution is a product at
// each:
//
//   y = Aᵀ [ Σ_c (G g Gᵀ) ⊙ (Bᵀ x B) ] A
//
// The sum over channels makes that 36 matrix products of [tiles × in] by [in × out], with a quarter
// of the multiplications. F(2×2, 3×3) has 16 positions and needs 4/9 of them. But its filters are
// smaller, and it magnifies rounding so little that its products can take bf16.
#pragma once

#include "kernels/cpu/winograd/filtering.h"
#include "kernels/cpu/winograd/weight_gradient.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {
namespace winograd {

template <class T, class Word, class F>
std::shared_ptr<const ConvPlan> plan(const ConvProblem& problem, int threads) {
  if (problem.pass != ConvPass::weight_gradient)
    return plan_filtering<T, Word, F>(problem, threads);
  return std::make_shared<WeightGradient<T, Word, F>>(problem, threads);
}

}  // namespace winograd
}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
