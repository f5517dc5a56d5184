// A latent model's network works on an autoencoder's codes, and the autoencoder is not run here.
#pragma once

#include "engine/data/dataset.h"
#include "kernels/core/check.h"
#include "models/model_spec.h"

namespace ddpm {

inline void refuse_pictures_for_latents(const ModelSpec& spec, const Dataset& images) {
  DDPM_REQUIRE(spec.autoencoder.empty() || images.type == DType::f32,
               "this model works on the latents of its autoencoder, {}, and this data is pictures: "
               "encode them, and give the latents as a float .npy",
               spec.autoencoder);
}

}  // namespace ddpm
