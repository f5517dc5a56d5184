#include "models/quality/frechet_scorer.h"

#include "kernels/cluster/shared_failure.h"
#include "kernels/core/option_name.h"

namespace ddpm {

void check_gives_pictures(const ModelSpec& spec) {
  DDPM_REQUIRE_OPTIONS(
      spec.absent_autoencoder.empty(),
      "this model generates latents, and DINOv2 needs pictures: decode them, and give "
      "those as `samples`");
  DDPM_REQUIRE_OPTIONS(spec.units.empty(),
                       "this model has `data_range = standard`, and DINOv2 takes only pictures");
}

void check_compared_images(const Dataset& images, const char* option) {
  DDPM_REQUIRE(images.units.empty(), "DINOv2 takes only pictures, so {} cannot be read as standard",
               option_name(option));
  check_feature_channels(images.shape.channels);
  DDPM_REQUIRE(images.count() >= kLeastImages,
               "a distance needs at least {} images in each set, and {} gives {}", kLeastImages,
               option_name(option), images.count());
}

FrechetScorer::FrechetScorer(Dataset real, const Dinov2Config& network, int batch)
    : real_(std::move(real)), taker_(network, batch) {
  check_compared_images(real_, "data");
}

void FrechetScorer::load(const Dinov2Folder& folder, int64_t samples, const OnNotice& on_notice) {
  taker_.load(folder);
  warn_of_few_images(real_.count(), samples, folder.config().width, on_notice);
}

Features FrechetScorer::features_of(ImageSampler& sampler, const Job& job, const char* activity) {
  Features features = taker_.none();
  const auto append = [&](std::span<const float> own) {
    taker_.append(features, sampler.plan().shape, own, job.group);
  };
  sampler.draw_images(job, append, activity);
  return features;
}

Features FrechetScorer::features_of(const Dataset& samples, const Job& job) {
  return taker_.of(samples, job.group, job.counting("features of the samples"));
}

const Features& FrechetScorer::real_features(const Job& job) {
  if (real_features_) return *real_features_;
  const auto on_progress = job.counting("features of the data");
  const bool may_cache = !real_.request || real_.request->use_cache;
  return real_features_.emplace(may_cache ? taker_.cached(real_, job.group, on_progress, job.notice)
                                          : taker_.of(real_, job.group, on_progress));
}

double FrechetScorer::distance_of(const Features& samples, const Job& job) {
  const Features& real = real_features(job);
  double distance = 0;
  share_failure(job.group, [&] {
    if (job.group.rank() == 0)
      distance = frechet_distance(real, samples, current_device()->threads);
  });
  return distance;
}

}  // namespace ddpm
