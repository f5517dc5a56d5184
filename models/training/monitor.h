// How a run is going: the held-out loss and preview grids of the EMA. Both use noise of their own,
// always the same, and put the weights back to the bit, so they leave training as it is.
#pragma once

#include <optional>

#include "engine/io/images.h"
#include "models/diffusion/likelihood.h"
#include "models/training/trainee.h"
#include "models/training/trainer.h"

namespace ddpm {

class Monitor {
 public:
  Monitor(const Trainee& trainee, const Data& data, const TrainerOptions& options, int ranks);

  bool can_score() const { return scorer_.has_value(); }
  // Both ask `should_stop` after every pass of the network, and give nothing if it says so.
  using ShouldStop = std::function<bool()>;
  // Collective; the figure is on rank 0.
  std::optional<double> held_out_loss(const Tensor& weights, ProcessGroup& group,
                                      const ShouldStop& should_stop);
  std::optional<Picture> preview(const Tensor& weights, const ShouldStop& should_stop);
  // On a few training images: enough to tell weights that have diverged.
  double quick_loss(const Tensor& weights);
  double quick_loss();

 private:
  // False if the work was stopped.
  bool with_weights(const Tensor& weights, const std::function<void()>& work) const;

  Parameters* parameters_;
  Tensor trained_;  // where the weights that are being trained wait meanwhile
  ImageShape shape_;
  int classes_, preview_batch_;
  Scorer probe_;
  std::optional<Scorer> scorer_;
  std::optional<Sampler> sampler_;
};

}  // namespace ddpm
