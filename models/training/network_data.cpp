#include "models/training/network_data.h"

#include "kernels/cluster/shared_failure.h"
#include "models/autoencoder/latent_data.h"

namespace ddpm {
namespace {

int views_for(const TrainerOptions& options) { return options.flip ? 2 : 1; }

Dataset in_memory(const Dataset& images) {
  std::vector<std::byte> pixels(images.count() * images.image_bytes());
  images.copy_images(0, images.count(), pixels.data());
  return {images.shape, images.type, std::move(pixels)};
}

// A few images, whose pixels and condition `remake` replaces.
Dataset remade(const Dataset& images,
               const std::function<Dataset(const Dataset&, bool is_condition)>& remake) {
  const Dataset few = images.head(kProbeImages);
  Dataset made = remake(few, false);
  made.labels = few.labels;
  made.columns = few.columns;
  made.numbers = few.numbers;
  if (few.condition) made.condition = std::make_shared<Dataset>(remake(*few.condition, true));
  return made;
}

NetworkData as_it_is(const Data& data, const TrainerOptions& options) {
  return {data.train, 0,
          remade(data.train, [](const Dataset& few, bool) { return in_memory(few); }),
          options.eval_every > 0 ? data.test : std::nullopt};
}

// `views` is 0 for the means alone.
Dataset blank_latents(const Dataset& images, ImageShape latent, int views) {
  return remade(images, [&](const Dataset& few, bool is_condition) {
    ImageShape shape = views > 0 ? stored_latent_shape(latent, views) : latent;
    if (is_condition) shape.height = std::max(views, 1) * latent.height;
    return Dataset(shape, DType::f32,
                   std::vector<std::byte>(few.count() * shape.values() * sizeof(float)));
  });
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
  seen.train = blank_latents(data.train, latent, seen.latent_views);
  seen.probe = blank_latents(data.train, latent, 0);
  if (seen.test) seen.test = blank_latents(*seen.test, latent, 0);
  return seen;
}

}  // namespace ddpm
