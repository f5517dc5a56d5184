#include "kernels/core/option_name.h"
#include "models/data/subsets.h"
#include "models/diffusion/reverse_table.h"
#include "models/job/batch_fit.h"
#include "models/model_internals.h"
#include "models/quality/evaluate.h"
#include "models/quality/frechet_scorer.h"
#include "models/quality/scored_images.h"

namespace ddpm {
namespace {

EvalRequest with_distance_defaults(EvalRequest request) {
  request.count = request.count.value_or(usual_distance_count());
  request.split = request.split.value_or("all");
  DDPM_REQUIRE_OPTIONS(*request.count >= kLeastImages, "a distance needs a `count` of {} or more",
                       kLeastImages);
  return request;
}

// How often each row is to be drawn: as in the compared images, or else as in the model's own.
std::vector<int64_t> label_shares(const Dataset& real, const ModelSpec& spec, const Job& job) {
  if (const std::optional<Dataset> labelled = with_model_labels(real, spec, job))
    return label_counts(*labelled, spec.no_label() + 1);
  if (spec.training && std::ssize(spec.training->class_counts) == spec.class_count()) {
    job.notice("the data does not have the model's classes, so they come in their training shares");
    return spec.training->class_counts;
  }
  job.notice("the data does not have the model's classes, so they come in equal shares");
  return std::vector<int64_t>(spec.class_count(), 1);  // NOLINT(modernize-return-braced-init-list)
}

// Unless a sampler is named, it is the one that training scores with.
SamplePlan plan_for(const EvalRequest& r, ModelSpec spec, const Dataset& real, const Job& job) {
  spec.settle_last_row(r.every_row_a_class, real.class_names.size(), job.notice);
  SampleRequest sampling = r.sampling;
  sampling.seed = r.seed;
  sampling.count = r.count;
  sampling.batch = r.batch;
  sampling.variance = r.variance;
  sampling.size = real.shape;
  sampling.each_label = spec.takes_labels() && spec.class_count() > 0;
  DDPM_REQUIRE_OPTIONS(sampling.each_label || !sampling.guidance,
                       "`guidance` needs a model with classes");
  if (!sampling.sampler && !sampling.variance) {
    const SamplerOptions quick = quick_sampling(spec.scheduler.diffusion, {});
    sampling.sampler = quick.kind;
    sampling.spacing = sampling.spacing.value_or(quick.spacing);
    if (!sampling.steps) sampling.steps = quick.steps;
  }
  SamplePlan plan = plan_sampling(sampling, spec, job);
  if (sampling.each_label)
    plan.labels = labels_in_shares(label_shares(real, spec, job), plan.count);
  return plan;
}

using FeaturesOfSamples = std::function<Features(FrechetScorer&)>;

Comparison compare(const ScoredImages& real, int64_t count, const EvalRequest& request,
                   const Job& job, const FeaturesOfSamples& features_of_samples) {
  const Dinov2Folder network(request.features, job.notice, job.on_download());
  const int batch = fitting_batch(request.batch, usual_feature_batch(), job,
                                  [&](int size) { FeatureTaker(network.config(), size).none(); });
  FrechetScorer scorer(real.images, network.config(), batch);
  scorer.load(network, count, job.notice);
  const Features samples = features_of_samples(scorer);
  Comparison result = {.frechet = scorer.distance_of(samples, job),
                       .count = count,
                       .data_count = real.images.count(),
                       .part = real.part};
  if (job.group.rank() != 0) return result;
  const Features& reference = scorer.real_features(job);
  const int threads = current_device()->threads;
  result.kernel = kernel_distance(reference, samples, request.seed, threads);
  result.coverage = precision_and_recall(reference, samples, request.seed, threads);
  return result;
}

}  // namespace

Comparison compare_samples(const Model& model, const Data& data, const EvalRequest& request,
                           const Job& job) {
  const ModelSpec spec = ModelInternals::current_spec(model);
  DDPM_REQUIRE_OPTIONS(spec.autoencoder.empty(),
                       "this model draws latents, and DINOv2 takes pictures: decode them, and give "
                       "those as `samples`");
  EvalRequest settled = with_distance_defaults(request);
  const ScoredImages real =
      choose_scored_images(data, settled, spec.training.value_or(TrainingRecord()), job);
  const SamplePlan plan = plan_for(settled, spec, real.images, job);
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
