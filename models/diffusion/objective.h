// The training loss: Algorithm 1 of Ho et al. 2020, and its relatives.
#pragma once

#include <optional>

#include "models/diffusion/denoiser.h"

namespace ddpm {

enum class Loss {
  simple,   // the mean squared error of the prediction, eq. 14
  vlb,      // the variational bound's own term at t, in nats per value, eq. 12
  min_snr,  // the squared error of x0, weighted by min(SNR, γ) (Hang et al. 2023)
  hybrid,   // simple + 0.001·(the whole bound in bits), which trains only the variance
};

// t is sampled so that ln(noise / signal) is normal (Karras et al. 2022). For a flow, that makes σ
// logit-normal (Esser et al. 2024).
struct LogNormal {
  double mean = 0, deviation = 1.3;
};

struct ObjectiveOptions {
  double snr_gamma = 5;                     // of min_snr
  std::optional<LogNormal> log_sigma = {};  // default: t is uniform
};

// The weight of the prediction's squared error at t, when the variance is fixed.
double loss_weight(const Diffusion& diffusion, Loss loss, int t,
                   const ObjectiveOptions& options = ObjectiveOptions());

// Refuses a loss that does not suit the diffusion's variance.
void check_loss(const Diffusion& diffusion, Loss loss,
                const ObjectiveOptions& options = ObjectiveOptions());

struct TrainingImages {
  // [count, height, width, channels]: u8 or u16 over their whole range, or f32, used as it is.
  Tensor pixels;
  Tensor labels = {};  // i32 [count], or absent
  // Above 0, the pixels are f32 [count, 2·views·height, width, channels]: for each view, the means
  // of a latent and then its deviations. Flipping uses the second view, of the mirrored picture.
  int latent_views = 0;
  // Either may be absent. The denoiser gets them as more channels of x: docs/conditions.md has the
  // order.
  Tensor condition = {};  // an image for each, stored as the pixels are; of latents, only means
  Tensor numbers = {};    // f32 [count, columns]
};

struct BatchOptions {
  int batch = 32;
  // If this batch is part of a larger batch, the larger size: the loss is then this part's share.
  int global_batch = 0;
  // Each step reads the next images of an endless sequence of shuffles. Otherwise the batch is
  // the images from `first_image` on.
  bool shuffle = true;
  int64_t first_image = 0;
  bool flip = false;
  float label_dropout = 0;  // the fraction of labels replaced by `no_label`
  int no_label = 0;
  float condition_dropout =
      0;  // the fraction of the condition's images, and of its numbers, that are zeroed
};

class Objective {
 public:
  explicit Objective(const Diffusion& diffusion, Loss loss = Loss::simple,
                     const ObjectiveOptions& options = ObjectiveOptions());

  // Samples a batch, t and ε for the clock's step, and returns the denoiser's loss as a scalar.
  Tensor operator()(const Denoiser& denoiser, const TrainingImages& images,
                    const BatchOptions& options, Randomness randomness) const;

 private:
  Loss loss_;
  bool learns_variance_;
  float bound_weight_ = 1;
  Tensor forward_table_, flow_times_, chances_, loss_table_;
};

}  // namespace ddpm
