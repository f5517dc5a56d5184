#include "models/training/monitor.h"

#include <algorithm>

#include "engine/program/combine.h"
#include "engine/storage.h"
#include "models/diffusion/labels.h"
#include "models/diffusion/reverse_table.h"

namespace ddpm {
namespace {

constexpr int kHeldOutDraws = 1000;
constexpr int kPreviewImages = 16;
constexpr int kProbeImages = 4;

Dataset in_memory(const Dataset& images) {
  std::vector<std::byte> pixels(images.count() * images.image_bytes());
  images.copy_images(0, images.count(), pixels.data());
  Dataset copy(images.shape, images.type, std::move(pixels));
  copy.labels = images.labels;
  return copy;
}

// Unlike a launch that adds zero, it keeps the sign of −0.
void copy_bits(const Tensor& to, const Tensor& from) {
  current_device()->copy(TensorInternals::address(to), TensorInternals::address(from), to.bytes());
}

}  // namespace

Monitor::Monitor(const Trainee& trainee, const Data& data, const TrainerOptions& options, int ranks,
                 const std::optional<Dinov2Folder>& features)
    : parameters_(trainee.parameters),
      trained_(Tensor::empty({parameters_->flat_size()})),
      shape_(data.train.shape),
      classes_(std::min(trainee.classes.value_or(0), kPreviewImages)),
      probe_(trainee.denoiser, trainee.diffusion, in_memory(data.train.head(kProbeImages)),
             {.batch = std::min(options.batch / ranks / options.accumulate, kProbeImages),
              .seed = options.seed,
              .with_labels = trainee.classes.has_value()}) {
  probe_.program().prepare();
  // What fits in training with gradients fits here without.
  const int batch = options.batch / ranks / options.accumulate;
  preview_batch_ = std::min(batch, kPreviewImages);
  const bool with_labels = trainee.classes.has_value();
  if (data.test && options.eval_every > 0) {
    scorer_.emplace(
        trainee.denoiser, trainee.diffusion, *data.test,
        ScoringOptions{
            .batch = std::min(batch, 64), .seed = options.seed, .with_labels = with_labels});
    scorer_->program().prepare();
  }
  if (options.preview_every > 0) {
    SamplerOptions sampling = quick_sampling(trainee.diffusion, trainee.sampling);
    sampling.seed = options.seed;
    sampler_.emplace(trainee.denoiser, trainee.diffusion, shape_, preview_batch_, sampling,
                     with_labels);
    sampler_->program().prepare();
  }
  if (features) judge_.emplace(trainee, data, options, features->config(), batch);
  TensorInternals::address(trained_);  // so that a memory plan counts it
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

double Monitor::held_out_loss(ProcessGroup& group, const OnProgress& on_progress) {
  return scorer_->loss(kHeldOutDraws, group, on_progress).total;
}

// With labels, each column is a class.
int Monitor::preview_count() const {
  return classes_ > 0 ? round_up(kPreviewImages, classes_) : kPreviewImages;
}

int64_t Monitor::preview_passes() const {
  return int64_t{round_up(preview_count(), preview_batch_)} * sampler_->steps();
}

Picture Monitor::preview(const OnProgress& on_progress) {
  Images images = {shape_};
  const int64_t steps = sampler_->steps();
  for (int first = 0; first < preview_count(); first += preview_batch_) {
    if (classes_ > 0) sampler_->set_labels(labels_in_turn(first, preview_batch_, classes_));
    const std::vector<float> drawn = sampler_->draw(first, [&](int step) {
      on_progress(first / preview_batch_ * steps + step, preview_passes() / preview_batch_);
    });
    images.values.insert(images.values.end(), drawn.begin(), drawn.end());
  }
  images.values.resize(preview_count() * images.shape.values());
  return make_grid(images, classes_);
}

}  // namespace ddpm
