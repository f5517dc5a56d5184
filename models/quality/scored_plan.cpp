#include "models/quality/scored_plan.h"

#include "kernels/core/option_name.h"
#include "models/data/subsets.h"
#include "models/diffusion/reverse_table.h"
#include "models/quality/scored_images.h"

namespace ddpm {
namespace {

// How often each row is to be drawn: as in the compared images, or else as in the model's own.
std::vector<int64_t> label_shares(const Dataset& real, const ModelSpec& spec, const Job& job) {
  if (const std::optional<Dataset> labelled = with_model_labels(real, spec, job))
    return label_counts(*labelled, spec.no_label() + 1);
  if (spec.training && std::ssize(spec.training->class_counts) == spec.class_count()) {
    job.notice(
        "the data does not have the model's classes, so the samples' classes have the proportions "
        "of training");
    return spec.training->class_counts;
  }
  job.notice(
      "the data does not have the model's classes, so the samples' classes have equal proportions");
  return std::vector<int64_t>(spec.class_count(), 1);  // NOLINT(modernize-return-braced-init-list)
}

}  // namespace

SamplePlan plan_to_compare(const EvalRequest& request, ModelSpec spec, const Dataset& real,
                           const Job& job) {
  spec.settle_last_row(request.every_row_a_class, real.class_names.size(), job.notice);
  SampleRequest sampling = request.sampling;
  sampling.seed = request.seed;
  sampling.count = request.count;
  sampling.batch = request.batch;
  sampling.variance = request.variance;
  sampling.size = real.shape;
  sampling.each_label = spec.takes_labels() && spec.class_count() > 0;
  DDPM_REQUIRE_OPTIONS(sampling.each_label || spec.conditions.channels() > 0 || !sampling.guidance,
                       "`guidance` needs a model with classes or conditions");
  if (!sampling.sampler && !sampling.variance) {
    const SamplerOptions quick = quick_sampling(spec.scheduler.diffusion, {});
    sampling.sampler = quick.kind;
    sampling.spacing = sampling.spacing.value_or(quick.spacing);
    if (!sampling.steps) sampling.steps = quick.steps;
  }
  const Dataset data = spec.in_model_units(real);
  SamplePlan plan = plan_sampling(sampling, spec, job, &data);
  if (!sampling.each_label) return plan;
  plan.labels = plan.conditions.any() ? labelled_for(real, spec, job).labels
                                      : labels_in_shares(label_shares(real, spec, job), plan.count);
  return plan;
}

}  // namespace ddpm
