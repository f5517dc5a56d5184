#include "models/training/network_data.h"

#include "kernels/cluster/shared_failure.h"
#include "models/autoencoder/latent_data.h"

namespace ddpm {
namespace {

int views_for(const TrainerOptions& options) { return options.flip ? 2 : 1; }

Dataset in_memory(const Dataset& images) {
  std::vector<std::byte> pixels(images.count() * images.image_bytes());
  images.copy_images(0, images.count(), pixels.data());
  Dataset copy(images.shape, images.type, std::move(pixels));
  copy.labels = images.labels;
  return copy;
}

NetworkData as_it_is(const Data& data, const TrainerOptions& options) {
  return {data.train, 0, in_memory(data.train.head(kProbeImages)),
          options.eval_every > 0 ? data.test : std::nullopt};
}

Dataset blank_like(const Dataset& images, ImageShape shape) {
  const Dataset few = images.head(kProbeImages);
  Dataset blank(shape, DType::f32,
                std::vector<std::byte>(few.count() * shape.values() * sizeof(float)));
  blank.labels = few.labels;
  return blank;
}

}  // namespace

NetworkData network_data(const ModelSpec& spec, const Data& data, const TrainerOptions& options,
                         const Job& job) {
  NetworkData seen = as_it_is(data, options);
  if (!spec.autoencoder) return seen;
  share_failure(job.group, [&] {
    seen.latent_views = views_for(options);
    seen.train = encode_for_training(spec.autoencoder, data.train, seen.latent_views, job);
    seen.probe = encode_means(spec.autoencoder, data.train.head(kProbeImages), {job.group});
    if (seen.test) seen.test = encode_means(spec.autoencoder, seen.test->head(kHeldOutDraws), job);
  });
  return seen;
}

NetworkData planned_network_data(const ModelSpec& spec, const Data& data,
                                 const TrainerOptions& options) {
  NetworkData seen = as_it_is(data, options);
  if (!spec.autoencoder) return seen;
  const ImageShape latent = spec.network_shape(data.train.shape);
  seen.latent_views = views_for(options);
  seen.train = blank_like(data.train, stored_latent_shape(latent, seen.latent_views));
  seen.probe = blank_like(data.train, latent);
  if (seen.test) seen.test = blank_like(*seen.test, latent);
  return seen;
}

}  // namespace ddpm
