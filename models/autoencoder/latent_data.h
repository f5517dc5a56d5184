// Encoding a data set once. The work is cached in parts, so an interrupted encoding carries on.
#pragma once

#include "engine/data/dataset.h"
#include "models/autoencoder/autoencoder.h"

namespace ddpm {

// Of what TrainingImages::latent_views describes.
ImageShape stored_latent_shape(ImageShape latent, int views);

// For training, with one view, or with a second of each picture mirrored. The labels stay. Every
// rank gets all of it, and ranks that share a cache share the work.
Dataset encode_for_training(const std::shared_ptr<const Autoencoder>& autoencoder,
                            const Dataset& pictures, int views, const Job& job);

// For scores: each latent's mean, as an image.
Dataset encode_means(const std::shared_ptr<const Autoencoder>& autoencoder, const Dataset& pictures,
                     const Job& job);

}  // namespace ddpm
