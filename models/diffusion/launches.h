// The forward and loss kernels as launches on tensors, and the tables that they read. Training
// and scoring share them.
#pragma once

#include <functional>

#include "kernels/diffusion/bound_term.h"
#include "models/diffusion/objective.h"

namespace ddpm {

Tensor forward_table(const Diffusion& diffusion);
Tensor weight_table(const Diffusion& diffusion, const std::function<double(int)>& weight_at);
Tensor bound_table(const Diffusion& diffusion, Variance variance, float square_weight);

// For each t, the chance that it or a lower one is drawn, times 2³².
Tensor chance_table(const Diffusion& diffusion, LogNormal log_sigma);
// For each t, what a flow's network is told. Absent for any other diffusion.
Tensor flow_time_table(const Diffusion& diffusion);
// times[t], or t itself if there are no `times`.
Tensor time_for_network(const Tensor& times, const Tensor& t);

kernels::VarianceOutput variance_output(const Diffusion& diffusion, Variance variance);

struct NoisedBatch {
  Tensor x_t, t, labels;
  Tensor target;
  Tensor x0;  // if asked for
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
Tensor denoise(const Denoiser& denoiser, const DenoiserInput& input, bool needs_variance);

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
