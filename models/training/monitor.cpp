#include "models/training/monitor.h"

#include <algorithm>

#include "engine/storage.h"
#include "models/diffusion/labels.h"

namespace ddpm {
namespace {

constexpr int kHeldOutDraws = 1000;
constexpr int kPreviewImages = 16, kPreviewSteps = 20;

// Unlike a launch that adds zero, it keeps the sign of −0.
void copy_bits(const Tensor& to, const Tensor& from) {
  current_device()->copy(TensorInternals::address(to), TensorInternals::address(from), to.bytes());
}

}  // namespace

Monitor::Monitor(const Trainee& trainee, const Data& data, const TrainerOptions& options, int ranks)
    : parameters_(trainee.parameters),
      trained_(Tensor::empty({parameters_->flat_size()})),
      shape_(data.train.shape),
      classes_(std::min(trainee.classes.value_or(0), kPreviewImages)) {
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
    SamplerOptions sampling = trainee.sampling;
    sampling.kind = SamplerKind::ddim;
    sampling.spacing = Spacing::trailing;
    sampling.steps = std::min(kPreviewSteps, trainee.diffusion.schedule.timesteps());
    sampling.seed = options.seed;
    sampler_.emplace(trainee.denoiser, trainee.diffusion, shape_, preview_batch_, sampling,
                     with_labels);
    sampler_->program().prepare();
  }
  if (scorer_ || sampler_) TensorInternals::address(trained_);  // so that a memory plan counts it
}

void Monitor::with_weights(const Tensor& weights, const std::function<void()>& work) const {
  copy_bits(trained_, parameters_->values());
  parameters_->assign(weights);
  work();
  parameters_->assign(trained_);  // for their 16-bit copy
  copy_bits(parameters_->values(), trained_);
}

double Monitor::held_out_loss(const Tensor& weights, ProcessGroup& group) {
  double loss = 0;
  with_weights(weights, [&] { loss = scorer_->loss(kHeldOutDraws, group).total; });
  return loss;
}

Picture Monitor::preview(const Tensor& weights) {
  // With labels, each column is a class.
  const int count = classes_ > 0 ? round_up(kPreviewImages, classes_) : kPreviewImages;
  Images images = {shape_};
  with_weights(weights, [&] {
    for (int first = 0; first < count; first += preview_batch_) {
      if (classes_ > 0) sampler_->set_labels(labels_in_turn(first, preview_batch_, classes_));
      const std::vector<float> drawn = sampler_->draw(first);
      images.values.insert(images.values.end(), drawn.begin(), drawn.end());
    }
  });
  images.values.resize(count * images.shape.values());
  return make_grid(images, classes_);
}

}  // namespace ddpm
