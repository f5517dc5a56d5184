// 3×3 convolutions of stride 1 by Winograd's F(4×4, 3×3), with a quarter of the multiplications.
//
// The image is cut into tiles of 4×4 outputs, each of which reads 6×6 inputs. Transformed, a tile
// and a filter both have 36 positions, and the convolution is a product at each position:
//
//   y = Aᵀ [ Σ_c (G g Gᵀ) ⊙ (Bᵀ x B) ] A
//
// The sum over channels makes that 36 matrix products of [tiles × in] by [in × out].
#pragma once

#include "kernels/core/products.h"

namespace ddpm::cpu {

inline bool winograd_serves(const ConvShape& shape) {
  return shape.kernel == 3 && shape.stride == 1;
}

// The forward pass or the data gradient.
std::shared_ptr<const ConvPlan> plan_winograd_filtering(const ConvProblem& problem, int threads);
std::shared_ptr<const ConvPlan> plan_winograd_weight_gradient(const ConvProblem& problem,
                                                              int threads);

}  // namespace ddpm::cpu
