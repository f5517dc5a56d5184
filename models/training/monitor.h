// How a run is going: the held-out loss, the Fréchet distance and preview grids of the EMA. All use
// noise of their own, always the same, and put the weights back to the bit, so they leave training
// as it is.
#pragma once

#include <optional>

#include "engine/io/images.h"
#include "models/diffusion/likelihood.h"
#include "models/training/judge.h"

namespace ddpm {

class Monitor {
 public:
  // `features` are those of the distance, if the options ask for one.
  Monitor(const Trainee& trainee, const Data& data, const TrainerOptions& options, int ranks,
          const std::optional<Dinov2Folder>& features);

  bool can_score() const { return scorer_.has_value(); }
  std::optional<Judge>& judge() { return judge_; }
  // These ask `should_stop` after every pass of the network, and give nothing if it says so.
  using ShouldStop = std::function<bool()>;
  // Collective; the figures are on rank 0.
  std::optional<double> held_out_loss(const Tensor& weights, ProcessGroup& group,
                                      const ShouldStop& should_stop);
  std::optional<double> distance(const Tensor& weights, ProcessGroup& group,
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
  std::optional<Judge> judge_;
};

}  // namespace ddpm
