#include "models/training/monitor.h"

#include <algorithm>

#include "models/model_spec.h"

namespace ddpm {
namespace {

constexpr int kHeldOutDraws = 1000;
constexpr int kPreviewImages = 16, kPreviewSteps = 20;

}  // namespace

Monitor::Monitor(const ModelSpec& spec, const std::optional<Dataset>& held_out, bool previews,
                 int batch, uint64_t seed)
    : model_(spec), preview_batch_(std::min(batch, kPreviewImages)) {
  if (held_out) {
    scorer_.emplace(
        model_.denoiser(), model_.diffusion(), *held_out,
        ScoringOptions{
            .batch = std::min(batch, 64), .seed = seed, .with_labels = spec.takes_labels()});
    scorer_->program().prepare();
  }
  if (!previews) return;
  SamplerOptions options = model_.sampler_defaults();
  options.kind = SamplerKind::ddim;
  options.spacing = Spacing::trailing;
  options.steps = std::min(kPreviewSteps, model_.diffusion().schedule.timesteps());
  options.seed = seed;
  sampler_.emplace(model_.denoiser(), model_.diffusion(), model_.image_shape(), preview_batch_,
                   options, spec.takes_labels());
  sampler_->program().prepare();
}

double Monitor::held_out_loss(const Tensor& weights, ProcessGroup& group) {
  model_.parameters().assign(weights);
  return scorer_->loss(kHeldOutDraws, group).total;
}

Picture Monitor::preview(const Tensor& weights) {
  model_.parameters().assign(weights);
  // With labels, each column is a class.
  const int classes = std::min(model_.spec().no_label(), kPreviewImages);
  const int count = classes > 0 ? round_up(kPreviewImages, classes) : kPreviewImages;
  Images images = {model_.image_shape()};
  for (int first = 0; first < count; first += preview_batch_) {
    if (classes > 0) sampler_->set_labels(labels_in_turn(first, preview_batch_, classes));
    const std::vector<float> drawn = sampler_->draw(first);
    images.values.insert(images.values.end(), drawn.begin(), drawn.end());
  }
  images.values.resize(count * images.shape.values());
  return make_grid(images, classes);
}

}  // namespace ddpm
