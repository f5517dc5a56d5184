// The images of a run as its network sees them: the data itself, or else its latents.
#pragma once

#include "models/model_spec.h"
#include "models/training/trainer.h"

namespace ddpm {

struct NetworkData {
  Dataset train;
  int latent_views = 0;  // as those of TrainingImages
  // For scores: a few training images, and the test images if they are scored.
  Dataset probe = Dataset();
  std::optional<Dataset> test = std::nullopt;
};

constexpr int kProbeImages = 4;
constexpr int kHeldOutDraws = 1000;

// It encodes what the cache does not hold.
NetworkData network_data(const ModelSpec& spec, const Data& data, const TrainerOptions& options,
                         const Job& job);
// For plans: it encodes nothing, and has only a few blank latents.
NetworkData planned_network_data(const ModelSpec& spec, const Data& data,
                                 const TrainerOptions& options);

}  // namespace ddpm
