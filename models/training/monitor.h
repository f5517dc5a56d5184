// How a run is going: the held-out loss, the Fréchet distance and preview grids. All use noise of
// their own, always the same, so they leave training as it is.
#pragma once

#include <optional>

#include "engine/io/images.h"
#include "models/diffusion/likelihood.h"
#include "models/quality/frechet_scorer.h"
#include "models/training/network_data.h"

namespace ddpm {

class Monitor {
 public:
  // `features` are those of the distance, if the options ask for one.
  Monitor(const Model& model, const Data& data, const NetworkData& seen,
          const TrainerOptions& options, int ranks, const std::optional<Dinov2Folder>& features);
  // It has only planned that network: this brings its weights.
  void load_features(const Dinov2Folder& features, const OnNotice& on_notice);

  // Lends the network other weights, such as the EMA, and puts its own back to the bit.
  void with_weights(const Tensor& weights, const std::function<void()>& work) const;

  bool can_score() const { return scorer_.has_value(); }
  // Of each distance; 0 if none is taken.
  int64_t scored_samples() const { return scored_sampler_ ? scored_sampler_->plan().count : 0; }
  // These two are collective, and the figure is on rank 0. The job's progress is shown after every
  // pass of the network, and may throw to stop the work.
  double held_out_loss(const Job& job);
  double frechet_distance(const Job& job);
  Picture preview(const Job& job);
  // How often a preview takes one image through the network.
  int64_t preview_passes() const { return preview_sampler_->passes(); }
  // On a few training images, which it keeps in memory: enough to tell weights that have diverged.
  double quick_loss();

 private:
  void plan_distance(const Model& model, const Data& data, const TrainerOptions& options,
                     const Dinov2Config& network, int batch);

  void plan_preview(const Model& model, const Data& data, uint64_t seed, int batch);

  Parameters* parameters_;
  Units units_;
  // Of a model with conditions: those of a preview's samples, and their targets.
  std::optional<Images> shown_conditions_, shown_targets_;
  Tensor trained_;  // where the weights that are being trained wait meanwhile
  Scorer probe_;
  std::optional<Scorer> scorer_;
  std::optional<ImageSampler> preview_sampler_, scored_sampler_;
  std::optional<FrechetScorer> frechet_;
};

}  // namespace ddpm
