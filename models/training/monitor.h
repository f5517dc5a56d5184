// How a run is going: the held-out loss and preview grids of the averaged weights. Both use a
// model and noise of their own, always the same noise, so they leave training as it is.
#pragma once

#include <optional>

#include "engine/io/images.h"
#include "models/diffusion/likelihood.h"
#include "models/model.h"

namespace ddpm {

class Monitor {
 public:
  // `batch` is training's: what fits there with gradients fits here without.
  Monitor(const ModelSpec& spec, const std::optional<Dataset>& held_out, bool previews, int batch,
          uint64_t seed);

  bool can_score() const { return scorer_.has_value(); }
  // Collective; the figure is on rank 0.
  double held_out_loss(const Tensor& weights, ProcessGroup& group);
  Picture preview(const Tensor& weights);

 private:
  Model model_;
  std::optional<Scorer> scorer_;
  std::optional<Sampler> sampler_;
  int preview_batch_;
};

}  // namespace ddpm
