// Sums of rows, and casts of weight gradients.
#pragma once

#include "engine/ops/affine.h"

namespace ddpm {

// Of the all-reduce: large enough to fill a link, small enough that the first can leave early in
// the backward pass.
constexpr int64_t kBucketElements = 4 << 20;

// Sums x, seen as rows of `columns`, into `out`; or into `out` and `right_half`, half each.
//
// In a GPU's program, short sums on the side stream are deferred and launched together: once for
// each bucket of the all-reduce, or sooner if another launch needs one of them.
void launch_column_sums(const Tensor& x, int64_t columns, float scale, const GradientTarget& out,
                        const GradientTarget& right_half, StreamId stream);

// On the side stream. They are deferred with the sums, which they may read, and launched after
// them.
void launch_after_sums(const std::vector<AffineTerm>& terms);

// out[part, c] = Σ x[part, r, c] over r, for an f32 `out` of two axes.
void launch_part_sums(const Tensor& x, const Tensor& out);

// Brings a weight's gradient of any float type to its place, on the side stream.
void launch_gradient_cast(const Tensor& gradient, const GradientTarget& out);

void add_bias_gradient(const Tensor& bias, const Gradient& dy);

}  // namespace ddpm
