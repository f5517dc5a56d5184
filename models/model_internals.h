// The library's own access to a Model.
#pragma once

#include "models/model.h"
#include "models/model_spec.h"

namespace ddpm {

struct ModelInternals {
  // A model of the caller's own network, whose parameters must outlive it.
  static Model around(const Denoiser& denoiser, Parameters& parameters, const ModelSpec& spec);
  // The model that gave this denoiser and these parameters, if one did.
  static std::optional<Model> behind(const Denoiser& denoiser, const Parameters& parameters);

  // Its training record is then about the weights as they are now.
  static void set_spec(const Model& model, const ModelSpec& spec);
  // If the weights have changed since, they may have seen images that the record does not list.
  static ModelSpec current_spec(const Model& model);
};

}  // namespace ddpm
