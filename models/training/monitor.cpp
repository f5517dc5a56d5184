#include "models/training/monitor.h"

#include <algorithm>

#include "engine/data/statistics.h"
#include "engine/program/combine.h"
#include "engine/storage.h"
#include "models/data/subsets.h"
#include "models/diffusion/labels.h"
#include "models/diffusion/reverse_table.h"

namespace ddpm {
namespace {

constexpr int kPreviewImages = 16, kPreviewPairs = 8;

// Unlike a launch that adds zero, it keeps the sign of −0.
void copy_bits(const Tensor& to, const Tensor& from) {
  current_device()->copy(TensorInternals::address(to), TensorInternals::address(from), to.bytes());
}

SamplePlan quick_plan(const Model& model, ImageShape shape, int64_t count, uint64_t seed) {
  SamplePlan plan = {quick_sampling(model.diffusion(), model.sampler_defaults()), shape,
                     model.spec().network_shape(shape), count};
  plan.options.seed = seed;
  return plan;
}

// With labels, each column is a class.
SamplePlan preview_plan(const Model& model, ImageShape shape, uint64_t seed) {
  SamplePlan plan = quick_plan(model, shape, kPreviewImages, seed);
  const int classes = std::min(model.spec().no_label(), kPreviewImages);
  if (classes == 0) return plan;
  plan.count = round_up(kPreviewImages, classes);
  plan.labels = labels_in_turn(0, classes, classes);
  plan.grid_columns = classes;
  return plan;
}

}  // namespace

Monitor::Monitor(const Model& model, const Data& data, const NetworkData& seen,
                 const TrainerOptions& options, int ranks,
                 const std::optional<Dinov2Folder>& features)
    : parameters_(&model.parameters()),
      units_(model.spec().units),
      trained_(Tensor::empty({parameters_->flat_size()})),
      probe_(model.denoiser(), model.diffusion(), seen.probe,
             {.batch = std::min(options.batch / ranks / options.accumulate, kProbeImages),
              .seed = options.seed,
              .with_labels = model.spec().takes_labels()}) {
  probe_.program().prepare();
  // What fits in training with gradients fits here without.
  const int batch = options.batch / ranks / options.accumulate;
  if (seen.test) {
    scorer_.emplace(model.denoiser(), model.diffusion(), *seen.test,
                    ScoringOptions{.batch = std::min(batch, 64),
                                   .seed = options.seed,
                                   .with_labels = model.spec().takes_labels()});
    scorer_->program().prepare();
  }
  if (options.preview_every > 0) plan_preview(model, data, options.seed, batch);
  if (features) plan_distance(model, data, options, features->config(), batch);
  TensorInternals::address(trained_);  // so that a memory plan counts it
}

void Monitor::plan_preview(const Model& model, const Data& data, uint64_t seed, int batch) {
  SamplePlan plan = preview_plan(model, data.train.shape, seed);
  if (model.spec().conditions.channels() > 0) {
    const Dataset targets = from_each_class(data.test.value_or(data.train), kPreviewPairs);
    plan.count = targets.count();
    plan.conditions = GivenConditions::of(targets);
    if (model.spec().takes_labels()) plan.labels = targets.labels;
    shown_targets_ = for_display(targets);
    if (targets.condition) shown_conditions_ = for_display(*targets.condition);
  }
  preview_sampler_.emplace(
      model, plan, static_cast<int>(std::min<int64_t>({batch, kPreviewImages, plan.count})));
}

// It gives what `compare_samples` does: against all of the data, as is the field's convention.
void Monitor::plan_distance(const Model& model, const Data& data, const TrainerOptions& options,
                            const Dinov2Config& network, int batch) {
  check_gives_pictures(model.spec());
  const int64_t count = options.fd_count.value_or(usual_distance_count());
  const Dataset real = pick_images(data.all.count() > 0 ? data.all : data.train, count, "random",
                                   options.seed, Job());
  SamplePlan plan = quick_plan(model, real.shape, count, options.seed);
  if (model.spec().takes_labels()) {
    const Dataset& labelled = real.labels.empty() ? data.train : real;
    plan.labels = labels_in_shares(label_counts(labelled, model.spec().no_label()), count);
  }
  plan.conditions = GivenConditions::of(real);
  if (plan.conditions.any() && model.spec().takes_labels()) plan.labels = real.labels;
  batch = static_cast<int>(std::min<int64_t>(batch, count));
  scored_sampler_.emplace(model, plan, batch);
  frechet_.emplace(real, network, std::min(batch, usual_feature_batch()));
}

void Monitor::load_features(const Dinov2Folder& features, const OnNotice& on_notice) {
  frechet_->load(features, scored_samples(), on_notice);
}

void Monitor::with_weights(const Tensor& weights, const std::function<void()>& work) const {
  copy_bits(trained_, parameters_->values());
  std::exception_ptr failure;
  try {
    parameters_->assign(weights);
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  // First what a save reads, in case making the 16-bit copy fails.
  copy_bits(parameters_->values(), trained_);
  if (parameters_->rounded()) launch_combine(parameters_->rounded(), {.x = trained_});
  if (failure) std::rethrow_exception(failure);
}

double Monitor::quick_loss() { return probe_.loss(kProbeImages, *single_process()).total; }

double Monitor::held_out_loss(const Job& job) {
  return scorer_->loss(kHeldOutDraws, job.group, job.counting("scoring")).total;
}

double Monitor::frechet_distance(const Job& job) {
  return frechet_->distance_of(frechet_->features_of(*scored_sampler_, job, "Frechet distance"),
                               job);
}

Picture Monitor::preview(const Job& job) {
  Images samples = preview_sampler_->images(job, "preview");
  standardise(samples.values, units_);
  scale_for_display(samples.values, units_);
  if (!shown_targets_) return make_grid(samples, preview_sampler_->plan().grid_columns);
  if (!shown_conditions_) return side_by_side({samples, *shown_targets_});
  return side_by_side({*shown_conditions_, samples, *shown_targets_});
}

}  // namespace ddpm
