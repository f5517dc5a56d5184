// How a run is going: the held-out loss, the Fréchet distance and preview grids. All use noise of
// their own, always the same, so they leave training as it is.
#pragma once

#include <optional>

#include "engine/io/images.h"
#include "models/diffusion/likelihood.h"
#include "models/training/judge.h"

namespace ddpm {

class Monitor {
 public:
  // It is called after every pass of the network, and may throw to stop the work.
  using OnProgress = std::function<void(int64_t done, int64_t total)>;

  // `features` are those of the distance, if the options ask for one.
  Monitor(const Trainee& trainee, const Data& data, const TrainerOptions& options, int ranks,
          const std::optional<Dinov2Folder>& features);

  // Lends the network other weights, such as the EMA, and puts its own back to the bit.
  void with_weights(const Tensor& weights, const std::function<void()>& work) const;

  bool can_score() const { return scorer_.has_value(); }
  // Collective; the figure is on rank 0.
  double held_out_loss(ProcessGroup& group, const OnProgress& on_progress);
  std::optional<Judge>& judge() { return judge_; }
  Picture preview(const OnProgress& on_progress);
  // How often a preview takes one image through the network.
  int64_t preview_passes() const;
  // On a few training images, which it keeps in memory: enough to tell weights that have diverged.
  double quick_loss();

 private:
  int preview_count() const;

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
