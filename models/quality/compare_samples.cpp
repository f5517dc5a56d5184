#include <algorithm>
#include <cmath>

#include "engine/data/fit.h"
#include "engine/io/images.h"
#include "kernels/core/option_name.h"
#include "models/data/held_out.h"
#include "models/data/subsets.h"
#include "models/job/batch_fit.h"
#include "models/model_internals.h"
#include "models/quality/evaluate.h"
#include "models/quality/frechet_scorer.h"
#include "models/quality/scored_images.h"
#include "models/quality/scored_plan.h"

namespace ddpm {
namespace {

EvalRequest with_distance_defaults(EvalRequest request) {
  request.count = request.count.value_or(usual_distance_count());
  request.split = request.split.value_or("all");
  DDPM_REQUIRE_OPTIONS(*request.count >= kLeastImages, "a distance needs a `count` of {} or more",
                       kLeastImages);
  return request;
}

ModelSpec spec_that_gives_pictures(const Model& model) {
  ModelSpec spec = ModelInternals::current_spec(model);
  check_gives_pictures(spec);
  return spec;
}

std::unique_ptr<FrechetScorer> loaded_scorer(const Dataset& real, const EvalRequest& request,
                                             const Job& job, std::optional<int64_t> samples) {
  const Dinov2Folder network(request.features, job.notice, job.on_download());
  const int batch = fitting_batch(request.batch, usual_feature_batch(), job,
                                  [&](int size) { FeatureTaker(network.config(), size).none(); });
  auto scorer = std::make_unique<FrechetScorer>(real, network.config(), batch);
  scorer->load(network, samples.value_or(0), samples ? job.notice : Job().notice);
  return scorer;
}

using FeaturesOfSamples = std::function<Features(FrechetScorer&)>;

Comparison compare(const ScoredImages& real, int64_t count, const EvalRequest& request,
                   const Job& job, const FeaturesOfSamples& features_of_samples) {
  const auto scorer = loaded_scorer(real.images, request, job, count);
  const Features samples = features_of_samples(*scorer);
  Comparison result = {.frechet = scorer->distance_of(samples, job),
                       .count = count,
                       .data_count = real.images.count(),
                       .part = real.part};
  if (job.group.rank() != 0) return result;
  const Features& reference = scorer->real_features(job);
  const int threads = current_device()->threads;
  result.kernel = kernel_distance(reference, samples, request.seed, threads);
  result.coverage = precision_and_recall(reference, samples, request.seed, threads);
  return result;
}

Dataset dataset_of(ImageShape shape, const std::vector<float>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {shape, DType::f32, std::vector(bytes.begin(), bytes.end())};
}

ScoredImages training_images(const Data& data, EvalRequest request, const TrainingRecord& record,
                             const Job& job) {
  request.count.reset();
  // Without a record, any of the images may have been trained on.
  request.split = request.split.value_or(knows_every_image(record) ? "train" : "all");
  return choose_scored_images(data, request, record, job);
}

double pixel_distance(const std::vector<float>& one, const std::vector<float>& other) {
  double sum = 0;
  for (size_t i = 0; i < one.size(); ++i) sum += std::pow(one[i] - other[i], 2);
  return std::sqrt(sum);
}

// Noise moves a copy far in the features, and a shift moves it far in the pixels. So both count.
double copy_ratio(const std::vector<float>& sample, Neighbour nearest,
                  const std::vector<Neighbour>& others, const Dataset& real) {
  const std::vector<float> image = real.floats(nearest.index, 1);
  const double own =
      nearest.distance *
      std::min(pixel_distance(sample, image), pixel_distance(mirrored(sample, real.shape), image));
  double in_features = 0, in_pixels = 0;
  for (const Neighbour& other : others) {
    in_features += other.distance / static_cast<double>(others.size());
    in_pixels +=
        pixel_distance(real.floats(other.index, 1), image) / static_cast<double>(others.size());
  }
  return own == 0 ? 0 : std::sqrt(own / (in_features * in_pixels));
}

// Only rank 0 needs to have the samples, but every rank gives their number.
Copies copies_among(const Dataset& samples, int64_t count, const ScoredImages& real,
                    const EvalRequest& request, const Job& job) {
  constexpr int64_t kPairsShown = 32, kAtOnce = 64;
  const auto scorer = loaded_scorer(real.images, request, job, std::nullopt);
  const Features& reference = scorer->real_features(job);
  Copies result = {.data_count = real.images.count(), .part = real.part};
  if (job.group.rank() != 0) return result;

  const int threads = current_device()->threads;
  std::vector<Neighbour> nearest;
  for (int64_t first = 0; first < count; first += kAtOnce) {
    job.counting("features of the samples")(first, count);
    const int64_t some = std::min(kAtOnce, count - first);
    std::vector<float> views = samples.floats(first, some);
    const std::vector<float> other = mirrored(views, samples.shape);
    views.insert(views.end(), other.begin(), other.end());
    const std::vector<Neighbour> found = nearest_neighbours(
        scorer->features_of(dataset_of(samples.shape, views), Job()), reference, threads);
    for (int64_t i = 0; i < some; ++i)
      nearest.push_back(std::ranges::min(found[i], found[some + i], {}, &Neighbour::distance));
  }
  job.counting("features of the samples")(count, count);

  std::vector<int64_t> images(count);
  std::ranges::transform(nearest, images.begin(), &Neighbour::index);
  const auto others = neighbours_within(images, reference, threads);
  const auto sample_at = [&](int64_t i) {
    return fit_image(samples.shape, samples.floats(i, 1), real.images.shape);
  };
  for (int64_t i = 0; i < count; ++i) {
    const double ratio = copy_ratio(sample_at(i), nearest[i], others[i], real.images);
    result.nearest.push_back({i, images[i], ratio});
    result.copies += ratio < kCopyRatio ? 1 : 0;
  }
  std::ranges::stable_sort(result.nearest, {}, &NearestImage::ratio);
  result.closest.shape = real.images.shape;
  for (int64_t i = 0; i < std::min(count, kPairsShown); ++i) {
    const NearestImage& pair = result.nearest[i];
    for (const std::vector<float>& one :
         {sample_at(pair.sample), real.images.floats(pair.image, 1)}) {
      result.closest.values.insert(result.closest.values.end(), one.begin(), one.end());
    }
  }
  return result;
}

}  // namespace

Copies find_copies(const Model& model, const Data& data, const EvalRequest& request,
                   const Job& job) {
  const ModelSpec spec = spec_that_gives_pictures(model);
  EvalRequest settled = request;
  settled.count = request.count.value_or(usual_distance_count());
  const ScoredImages real =
      training_images(data, settled, spec.training.value_or(TrainingRecord()), job);
  const SamplePlan plan = plan_to_compare(settled, spec, real.images, job);
  const Images samples = ImageSampler::fitting(model, plan, job).images(job);
  settled.batch.reset();  // it is the sampler's
  return copies_among(dataset_of(samples.shape, samples.values), plan.count, real, settled, job);
}

Copies find_copies(const Dataset& samples, const Data& data, const EvalRequest& request,
                   const Job& job) {
  check_feature_channels(samples.shape.channels);
  const Dataset picked = pick_images(samples, request.count.value_or(usual_distance_count()),
                                     request.pick, request.seed, job);
  return copies_among(picked, picked.count(), training_images(data, request, TrainingRecord(), job),
                      request, job);
}

Comparison compare_samples(const Model& model, const Data& data, const EvalRequest& request,
                           const Job& job) {
  const ModelSpec spec = spec_that_gives_pictures(model);
  EvalRequest settled = with_distance_defaults(request);
  const ScoredImages real =
      choose_scored_images(data, settled, spec.training.value_or(TrainingRecord()), job);
  const SamplePlan plan = plan_to_compare(settled, spec, real.images, job);
  settled.batch.reset();  // it is the sampler's
  SamplerOptions sampling = plan.options;
  Comparison result = compare(real, plan.count, settled, job, [&](FrechetScorer& scorer) {
    ImageSampler sampler = ImageSampler::fitting(model, plan, job);
    sampling.steps = sampler.steps();
    return scorer.features_of(sampler, job);
  });
  result.sampling = sampling;
  return result;
}

Comparison compare_samples(const Dataset& samples, const Data& data, const EvalRequest& request,
                           const Job& job) {
  const EvalRequest settled = with_distance_defaults(request);
  const Dataset picked = pick_images(samples, *settled.count, settled.pick, settled.seed, job);
  check_compared_images(picked, "samples");
  return compare(choose_scored_images(data, settled, TrainingRecord(), job), picked.count(),
                 settled, job,
                 [&](FrechetScorer& scorer) { return scorer.features_of(picked, job); });
}

}  // namespace ddpm
