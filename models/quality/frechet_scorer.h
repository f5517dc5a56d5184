// The Fréchet distance of samples from a set of real images, for training and for evaluation alike.
#pragma once

#include "models/quality/features.h"
#include "models/sampling/image_sampler.h"

namespace ddpm {

// Refuses images that a distance cannot be taken of. `option` names where they came from.
void check_gives_pictures(const ModelSpec& spec);
void check_compared_images(const Dataset& images, const char* option);

class FrechetScorer {
 public:
  // It only plans: `load` brings the weights of the features' network.
  FrechetScorer(Dataset real, const Dinov2Config& network, int batch);
  // It warns if there are too few real images, or `samples`.
  void load(const Dinov2Folder& folder, int64_t samples, const OnNotice& on_notice);

  const Dataset& real() const { return real_; }

  // These are collective, and only rank 0 gets their results.
  Features features_of(ImageSampler& sampler, const Job& job, const char* activity = "sampling");
  Features features_of(const Dataset& samples, const Job& job);
  // They are taken once, and cached if the data is.
  const Features& real_features(const Job& job);
  double distance_of(const Features& samples, const Job& job);

 private:
  Dataset real_;
  FeatureTaker taker_;
  std::optional<Features> real_features_;
};

}  // namespace ddpm
