#pragma once

#include "models/model.h"
#include "models/model_spec.h"
#include "models/training/trainee.h"

namespace ddpm {

// Its denoiser keeps the model alive.
inline Trainee trainee_of(const Model& model) {
  const ModelSpec& spec = model.spec();
  return {model.denoiser(), &model.parameters(), model.diffusion(), model.sampler_defaults(),
          spec.takes_labels() ? std::optional(spec.no_label()) : std::nullopt};
}

}  // namespace ddpm
