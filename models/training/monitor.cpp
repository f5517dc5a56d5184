#include "models/training/monitor.h"

#include <algorithm>

#include "engine/storage.h"
#include "models/diffusion/labels.h"
#include "models/diffusion/reverse_table.h"

namespace ddpm {
namespace {

constexpr int kHeldOutDraws = 1000;
constexpr int kPreviewImages = 16;
constexpr int kProbeImages = 4;

struct Stopped {};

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
      probe_(trainee.denoiser, trainee.diffusion, data.train,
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

bool Monitor::with_weights(const Tensor& weights, const std::function<void()>& work) const {
  copy_bits(trained_, parameters_->values());
  parameters_->assign(weights);
  bool is_done = true;
  try {
    work();
  } catch (const Stopped&) {
    is_done = false;
  }
  parameters_->assign(trained_);  // for their 16-bit copy
  copy_bits(parameters_->values(), trained_);
  return is_done;
}

double Monitor::quick_loss() { return probe_.loss(kProbeImages, *single_process()).total; }

double Monitor::quick_loss(const Tensor& weights) {
  double loss = 0;
  with_weights(weights, [&] { loss = quick_loss(); });
  return loss;
}

std::optional<double> Monitor::held_out_loss(const Tensor& weights, ProcessGroup& group,
                                             const ShouldStop& should_stop) {
  std::optional<double> loss;
  with_weights(weights, [&] {
    const auto look_up = [&](int64_t done, int64_t total) {
      if (done < total && should_stop()) throw Stopped();
    };
    loss = scorer_->loss(kHeldOutDraws, group, look_up).total;
  });
  return loss;
}

std::optional<double> Monitor::distance(const Tensor& weights, ProcessGroup& group,
                                        const ShouldStop& should_stop) {
  std::optional<double> distance;
  with_weights(weights, [&] {
    distance = judge_->distance(group, [&] {
      if (should_stop()) throw Stopped();
    });
  });
  return distance;
}

std::optional<Picture> Monitor::preview(const Tensor& weights, const ShouldStop& should_stop) {
  // With labels, each column is a class.
  const int count = classes_ > 0 ? round_up(kPreviewImages, classes_) : kPreviewImages;
  Images images = {shape_};
  const bool is_done = with_weights(weights, [&] {
    for (int first = 0; first < count; first += preview_batch_) {
      if (classes_ > 0) sampler_->set_labels(labels_in_turn(first, preview_batch_, classes_));
      const std::vector<float> drawn = sampler_->draw(first, [&](int /*step*/) {
        if (should_stop()) throw Stopped();
      });
      images.values.insert(images.values.end(), drawn.begin(), drawn.end());
    }
  });
  if (!is_done) return {};
  images.values.resize(count * images.shape.values());
  return make_grid(images, classes_);
}

}  // namespace ddpm
