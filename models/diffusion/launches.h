// The launches of objective.cpp, which scoring and the checks of a device share with it.
#pragma once

#include "models/diffusion/timestep_tables.h"

namespace ddpm {

struct NoisedBatch {
  Tensor x_t, t, labels;
  Tensor target;
  Tensor x0;  // if asked for

  // They follow x_t's own.
  int condition_channels() const { return static_cast<int>(x_t.dim(-1) - target.dim(-1)); }
};

// With neither, t is uniform.
struct TimestepSource {
  Tensor given;  // i32 [batch]
  Tensor chances;
};

NoisedBatch noise_add(const Tensor& table, const TrainingImages& images,
                      const BatchOptions& options, const TimestepSource& timesteps, bool with_x0,
                      Randomness& randomness);

// The stored image that a shuffled batch takes at a position of the whole run, for a
// Randomness(seed) from which nothing was taken before.
int64_t shuffled_image(uint64_t seed, int64_t position, int64_t stored_images);

// Calls the denoiser, and checks the shape of what it returns.
Tensor denoise(const Denoiser& denoiser, const DenoiserInput& input, bool needs_variance,
               int condition_channels);

struct LossSums {
  Tensor sums;      // [batch, chunks]
  Tensor gradient;  // of scale·Σ sums by the output; absent if the output needs none
};

LossSums eps_mse(const Tensor& output, const NoisedBatch& batch, const Tensor& weights,
                 float scale);

// Only `how`'s variance, clamp_x0, train_mean, bound_weight and scale are read.
LossSums bound_term(const Tensor& output, const NoisedBatch& batch, const Tensor& table,
                    const kernels::BoundTerm& how);

}  // namespace ddpm
