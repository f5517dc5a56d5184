// LayerNorm, and the per-image modulation with which a transformer takes in t and a label
// (adaLN, Peebles and Xie 2023). For each token:
//
//   x̂ = (x − μ) / √(σ² + epsilon)        μ and σ² over the token's channels
//   y = (γ·x̂ + β)·(1 + scale) + offset
//
// Layout: [batch, tokens, channels]. γ and β are optional, and so are scale and offset.
// Bytes: forward reads x and writes y. Backward reads x and dy twice, once for dx and once for the
// sums over tokens, and writes dx.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/nn/per_channel.h"

namespace ddpm::kernels {

struct TokenShape {
  int batch, tokens, channels;

  DDPM_BOTH int64_t rows() const { return int64_t{batch} * tokens; }
};

// What forward keeps for backward, for each token.
struct TokenStatistics {
  float mean, inverse_sigma;
};

struct Modulation {
  const float* gamma = nullptr;
  const float* beta = nullptr;
  PerChannel<const float> scale = {}, offset = {};

  DDPM_BOTH float gamma_at(int c) const { return gamma ? gamma[c] : 1; }
  DDPM_BOTH float beta_at(int c) const { return beta ? beta[c] : 0; }
};

struct LayerNorm : TokenShape {
  Modulation modulation;
  float epsilon;
  Input x;
  Output y;
  TokenStatistics* statistics;
};
extern const Kernel<LayerNorm> layer_norm;

// With g = dy·γ·(1 + scale), and ⟨·⟩ the mean over a token's channels:
//   dx = (g − ⟨g⟩ − x̂·⟨g·x̂⟩)·inverse_sigma + addend
struct LayerNormBackward : TokenShape {
  Modulation modulation;
  const TokenStatistics* statistics;
  Input x, dy;
  Input addend;  // optional: the gradient that reached x by its residual connection
  Output dx;
};
extern const Kernel<LayerNormBackward> layer_norm_backward;

// y = x + gate·branch, with a gate for each image and channel. Without x it is branch's gradient.
// Bytes: each operand once.
struct GatedResidual : TokenShape {
  PerChannel<const float> gate;
  Input x, branch;
  Output y;
};
extern const Kernel<GatedResidual> gated_residual;

// The gradients that follow from Σ dy·x̂ and Σ dy over an image's tokens. Each is optional. Without
// statistics x̂ is x itself, and d_scale is then a gate's gradient.
struct ModulationBackward : TokenShape {
  Modulation modulation;
  const TokenStatistics* statistics;
  Input x, dy;
  PerChannel<float> d_scale = {}, d_offset = {};  // added to
  float *d_gamma = nullptr, *d_beta = nullptr;    // [batch, channels], to be summed over the batch

  DDPM_BOTH void write(int image, int c, float sum_dy, float sum_dy_x_hat) const {
    d_scale.add(image, c, modulation.gamma_at(c) * sum_dy_x_hat + modulation.beta_at(c) * sum_dy);
    d_offset.add(image, c, sum_dy);
    const float stretch = 1 + modulation.scale.at(image, c);
    if (d_gamma) d_gamma[int64_t{image} * channels + c] = stretch * sum_dy_x_hat;
    if (d_beta) d_beta[int64_t{image} * channels + c] = stretch * sum_dy;
  }
};
extern const Kernel<ModulationBackward> modulation_backward;

}  // namespace ddpm::kernels
