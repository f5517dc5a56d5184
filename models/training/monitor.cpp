#include "models/training/monitor.h"

#include <algorithm>

#include "engine/program/combine.h"
#include "engine/storage.h"
#include "models/data/subsets.h"
#include "models/diffusion/labels.h"
#include "models/diffusion/reverse_table.h"

namespace ddpm {
namespace {

constexpr int kPreviewImages = 16;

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
  if (options.preview_every > 0) {
    preview_sampler_.emplace(model, preview_plan(model, data.train.shape, options.seed),
                             std::min(batch, kPreviewImages));
  }
  if (features) plan_distance(model, data, options, features->config(), batch);
  TensorInternals::address(trained_);  // so that a memory plan counts it
}

// It gives what `compare_samples` does: against all of the data, as is the field's convention.
void Monitor::plan_distance(const Model& model, const Data& data, const TrainerOptions& options,
                            const Dinov2Config& network, int batch) {
  const int64_t count = options.fd_count.value_or(usual_distance_count());
  const Dataset real = pick_images(data.all.count() > 0 ? data.all : data.train, count, "random",
                                   options.seed, Job());
  SamplePlan plan = quick_plan(model, real.shape, count, options.seed);
  if (model.spec().takes_labels()) {
    const Dataset& labelled = real.labels.empty() ? data.train : real;
    plan.labels = labels_in_shares(label_counts(labelled, model.spec().no_label()), count);
  }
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
  return make_grid(preview_sampler_->images(job, "preview"), preview_sampler_->plan().grid_columns);
}

}  // namespace ddpm
