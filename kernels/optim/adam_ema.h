// The optimiser, over all parameters as one flat array, in three launches. Whatever changes from
// step to step is computed on the device, so that the launches can be replayed.
#pragma once

#include <cmath>

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

constexpr int kNormParts = 1024;

// parts[i] = Σ g² over the i-th of kNormParts ranges. Bytes: 4 a parameter.
struct GradSquares {
  int64_t count;
  const float* gradients;
  float* parts;

  // A whole number of a warp's 16-byte loads.
  DDPM_BOTH int64_t part_length() const { return round_up(ceil_div(count, kNormParts), 128); }
};
extern const Kernel<GradSquares> grad_squares;

struct AdamRecipe {
  double learning_rate, beta1, beta2, epsilon;
  double max_norm;   // 0: no clipping
  double ema_decay;  // its ceiling
  int warmup;
  int decay_start, decay_end;  // both 0 for no decay
  bool is_cosine;
};

struct AdamState {
  int32_t updates;  // applied so far
  float norm;       // of the last gradient, before clipping; not finite if it was skipped
  float learning_rate;
  float clip, step_size, inverse_root_correction, ema_weight;
  float loss_scale;  // that the last gradient had
};

// What the loss was multiplied by, so that fp16 gradients neither vanish nor overflow
// (Micikevicius et al. 2018). A step that overflows is skipped and halves it. It doubles after
// kStepsToDouble steps without one.
struct LossScale {
  static constexpr int kStepsToDouble = 500;
  static constexpr float kLeast = 1, kMost = 1 << 24;

  float scale;
  int32_t clean_steps;
};

// From the gradient's norm and the count n of updates, this one included:
//   clip = min(1, max_norm / norm)         rate = learning_rate · min(1, n / warmup)
//   step_size = rate / (1 − β₁ⁿ)           ema_weight = 1 − min(ema_decay, (1 + n) / (10 + n))
// With p = (n − 1 − decay_start) / (decay_end − decay_start), kept in [0, 1], a decay multiplies
// the rate by 1 − p, or by (1 + cos πp) / 2.
struct AdamPrepare {
  AdamRecipe recipe;
  const float* parts;
  AdamState* state;
  LossScale* loss_scale = nullptr;      // if given, the norm and `clip` are divided by it
  const float* changed_rate = nullptr;  // unless negative, it replaces the recipe's
};
extern const Kernel<AdamPrepare> adam_prepare;

// How a run of kRoleSpan values is updated. Parameters start on such a boundary.
enum class Role : uint8_t { vector, matrix, muon };
constexpr int kRoleSpan = 128;

//   g ← clip·g      m ← β₁·m + (1 − β₁)·g      v ← β₂·v + (1 − β₂)·g²
//   w ← w − step_size · m / (√(v / (1 − β₂ⁿ)) + epsilon)       ema ← ema + ema_weight·(w − ema)
// A matrix first gets w ← w·(1 − rate·weight_decay). Under Muon the rate is muon_ratio times as
// large, g is already the update, and w ← w − rate·g.
// Nothing is written if the norm was not finite.
// Bytes: 20 read and 16 written a parameter, and 2 more for the 16-bit copy.
struct AdamEma {
  int64_t count;
  float one_minus_beta1, one_minus_beta2, epsilon;
  const AdamState* state;
  const float* gradients;
  float *weights, *first_moments, *second_moments, *ema;
  Output rounded_weights;  // or null
  const Role* roles;       // or null, if all are updated as vectors are
  float weight_decay, muon_ratio;

  // Updates one value's moments, and returns what to take off its weight.
  DDPM_BOTH float adam_move(const AdamState& now, float gradient, float& m, float& v) const {
    const float g = now.clip * gradient;
    m += one_minus_beta1 * (g - m);
    v += one_minus_beta2 * (g * g - v);
    return now.step_size * m / (sqrtf(v) * now.inverse_root_correction + epsilon);
  }
};
extern const Kernel<AdamEma> adam_ema;

}  // namespace ddpm::kernels
