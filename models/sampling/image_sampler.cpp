#include "models/sampling/image_sampler.h"

#include <algorithm>
#include <cmath>

#include "engine/io/state_dict.h"
#include "kernels/cluster/shared_failure.h"
#include "kernels/core/option_name.h"
#include "models/diffusion/interpolation.h"
#include "models/job/batch_fit.h"

namespace ddpm {
namespace {

// Otherwise one image serves the whole batch, as the plan's options hold it.
bool places_each_image(const Model& model, const SamplePlan& plan) {
  return plan.given.is_folder || (plan.given.images.count() > 0 && model.spec().autoencoder);
}

Sampler make_sampler(const Model& model, const SamplePlan& plan, SamplerOptions options,
                     int batch) {
  if (places_each_image(model, plan)) {
    options.image.assign(batch * plan.network_shape.values(), 0);
    if (!options.mask.empty()) options.mask = options.image;
  }
  Sampler sampler(model.denoiser(), model.diffusion(), plan.network_shape, batch, options,
                  model.spec().takes_labels());
  if (model.spec().takes_labels()) sampler.set_labels(plan.labels_from(0, batch));
  sampler.program().prepare();
  return sampler;
}

// The noise from which DDIM draws each of the two ends.
std::vector<float> invert_ends(const Model& model, const SamplePlan& plan,
                               const std::vector<float>& ends, std::vector<float> condition) {
  SamplerOptions options = plan.options;
  options.invert = true;
  options.clip = Clip::none;
  options.threshold_ratio = 0;
  Sampler sampler = make_sampler(model, plan, options, 2);
  sampler.set_condition(std::move(condition));
  return sampler.draw_from(ends);
}

// Replaces the seeded noise of the images from `first` by what the request gives instead.
void place_given_starts(const SamplePlan& plan, std::span<const float> inverted_ends, int64_t first,
                        int64_t count, std::vector<float>& start) {
  const int64_t values = plan.network_shape.values();
  for (int64_t n = 0; n < count && !plan.given_noise.empty(); ++n) {
    const int64_t noise = plan.start_of(first + n, std::ssize(plan.given_noise) / values);
    std::copy_n(&plan.given_noise[noise * values], values, &start[n * values]);
  }
  for (int64_t n = 0; n < count && !inverted_ends.empty(); ++n) {
    const double share = static_cast<double>(first + n) / static_cast<double>(plan.count - 1);
    std::ranges::copy(slerp(inverted_ends.first(values), inverted_ends.last(values), share),
                      &start[n * values]);
  }
}

// A latent is redrawn if any of its pixels is.
std::vector<float> latent_masks(const std::vector<float>& masks, ImageShape from, ImageShape to) {
  const int64_t scale = from.width / to.width;
  std::vector<float> coarse(masks.size() / from.values() * to.values());
  for (int64_t i = 0; i < std::ssize(masks); ++i) {
    const int64_t pixel = i / from.channels, row = pixel / from.width, column = pixel % from.width;
    float* latent = &coarse[(row / scale * to.width + column / scale) * to.channels];
    std::fill_n(latent, to.channels, std::max(*latent, masks[i]));
  }
  return coarse;
}

constexpr int64_t kTrajectoryImages = 16;

// Evenly spaced moments of the first few images' way from noise.
class Trajectory {
 public:
  Trajectory(Path path, const SamplePlan& plan, int steps)
      : path_(std::move(path)), count_(std::min(plan.count, kTrajectoryImages)), steps_(steps) {
    const bool animated = path_.extension() == ".gif";
    frames_.resize(std::min(steps, animated ? 50 : 10) + 1, Images{plan.shape});
    check_animation(path_, plan.shape, count_, static_cast<int>(frames_.size()));
  }

  // Collective. `own_pictures` gives those of this rank's images that are real.
  void note(int step, const std::function<std::vector<float>()>& own_pictures,
            ProcessGroup& group) {
    for (size_t i = 0; i < frames_.size(); ++i) {
      if (i * steps_ / (frames_.size() - 1) != static_cast<size_t>(step)) continue;
      Images& frame = frames_[i];
      const std::vector<float> all = gather_values(group, own_pictures());
      frame.values.insert(frame.values.end(), all.begin(), all.end());
      frame.values.resize(std::min(frame.count(), count_) * frame.shape.values());
    }
  }

  bool wants(int64_t image) const { return image < count_; }
  void write() const { write_animation(path_, frames_); }

 private:
  Path path_;
  int64_t count_;
  int steps_;
  std::vector<Images> frames_;
};

}  // namespace

ImageSampler::ImageSampler(Model model, SamplePlan plan, int batch)
    : model_(std::move(model)),
      plan_(std::move(plan)),
      batch_(batch),
      sampler_(make_sampler(model_, plan_, plan_.options, batch)) {
  const auto& autoencoder = model_.spec().autoencoder;
  if (!autoencoder) return;
  if (plan_.given.images.count() > 0 || !plan_.ends.empty() || plan_.conditions.images)
    encoder_.emplace(autoencoder, Coder::Direction::encode, plan_.shape, batch);
  if (!plan_.gives_latents || plan_.trajectory)
    decoder_.emplace(autoencoder, Coder::Direction::decode, plan_.shape, batch);
}

ImageSampler ImageSampler::fitting(const Model& model, const SamplePlan& plan, const Job& job) {
  const int64_t share = ceil_div(plan.count, job.group.size());
  const int64_t usual = ceil_div(share, ceil_div(share, current_device()->is_cuda() ? 256 : 32));
  const auto given = plan.batch ? std::optional(std::min(*plan.batch, share)) : std::nullopt;
  const int batch = fitting_batch(given, usual, job,
                                  [&](int size) { const ImageSampler trial(model, plan, size); });
  return {model, plan, batch};
}

int64_t ImageSampler::passes() const { return round_up(plan_.count, batch_) * steps(); }

double ImageSampler::flops() {
  double of_a_step = 0;
  for (const LaunchInfo& launch : sampler_.program().launches()) of_a_step += launch.flops;
  return of_a_step * static_cast<double>(passes()) / batch_;
}

std::vector<float> ImageSampler::to_network(const std::vector<float>& pictures) {
  return encoder_ ? encoder_->means(pictures) : pictures;
}

std::vector<float> ImageSampler::to_pictures(const std::vector<float>& values) {
  return decoder_ ? (*decoder_)(values) : values;
}

GivenImages::Batch ImageSampler::place_given_images(int64_t first) {
  std::vector<int64_t> places(batch_);
  for (int n = 0; n < batch_; ++n)
    places[n] = plan_.start_of(std::min(first + n, plan_.count - 1), plan_.given.images.count());
  GivenImages::Batch given = plan_.given.load(places, plan_.shape, [](const std::string&) {});
  sampler_.set_image(
      to_network(given.images),
      encoder_ ? latent_masks(given.masks, plan_.shape, plan_.network_shape) : given.masks);
  return given;
}

std::vector<float> ImageSampler::joined_conditions(int64_t first, int count) {
  const Conditions& conditions = model_.spec().conditions;
  const GivenConditions& given = plan_.conditions;
  std::vector<float> images, joined;
  for (int n = 0; n < count && given.images; ++n) {
    const std::vector<float> one =
        given.images->floats(plan_.start_of(first + n, given.image_count()), 1);
    images.insert(images.end(), one.begin(), one.end());
  }
  if (given.images) images = to_network(images);
  const int64_t each = std::ssize(images) / count;
  const int64_t columns = given.numbers.empty() ? 0 : std::ssize(conditions.columns);
  for (int n = 0; n < count && conditions.channels() > 0; ++n) {
    const int64_t row =
        columns > 0 ? plan_.start_of(first + n, std::ssize(given.numbers) / columns) : 0;
    append_condition(conditions, plan_.network_shape.values() / plan_.network_shape.channels,
                     std::span(images).subspan(n * each, each),
                     std::span(given.numbers).subspan(row * columns, columns), joined);
  }
  return joined;
}

// A decoder changes every pixel a little, so those that a mask keeps are put back.
std::vector<float> ImageSampler::results(int64_t count, const GivenImages::Batch& given) {
  std::vector<float> images = sampler_.state();
  images.resize(count * plan_.network_shape.values());
  DDPM_REQUIRE_OPTIONS(all_finite(images),
                       "sampling gave values that are not finite: try `clip = rederive`, less "
                       "`guidance` or `precision = fp32`");
  if (plan_.gives_latents) return images;
  images = to_pictures(images);
  for (size_t i = 0; decoder_ && i < images.size() && !given.masks.empty(); ++i)
    images[i] = std::lerp(given.images[i], images[i], given.masks[i]);
  restore_units(images, model_.spec().units);
  return images;
}

void ImageSampler::draw_images(const Job& job, const TakeImages& take, const char* activity) {
  std::optional<Trajectory> trajectory;
  if (plan_.trajectory) trajectory.emplace(*plan_.trajectory, plan_, steps());
  const std::vector<float> inverted =
      plan_.ends.empty()
          ? plan_.ends
          : invert_ends(model_, plan_, to_network(plan_.ends), joined_conditions(0, 2));

  // In each round every rank draws one batch.
  const int64_t count = plan_.count, round = int64_t{batch_} * job.group.size();
  const int64_t total = ceil_div(count, round) * steps();
  for (int64_t done = 0; done < count; done += round) {
    const int64_t first = std::min(done + int64_t{batch_} * job.group.rank(), count);
    const int64_t own = std::min<int64_t>(count - first, batch_);
    if (model_.spec().takes_labels()) sampler_.set_labels(plan_.labels_from(first, batch_));
    sampler_.set_condition(joined_conditions(first, batch_));
    const auto given =
        places_each_image(model_, plan_) ? place_given_images(first) : GivenImages::Batch();
    std::vector<float> start = sampler_.starting_point(first);
    if (own > 0) place_given_starts(plan_, inverted, first, own, start);

    const auto first_pictures = [&] {
      std::vector<float> state = sampler_.state();
      state.resize(std::min(own, kTrajectoryImages) * plan_.network_shape.values());
      state = to_pictures(state);
      scale_for_display(state, model_.spec().units);
      return state;
    };
    sampler_.restart(start, first);
    for (int step = 0; step <= steps(); ++step) {
      if (step > 0) sampler_.program().run();
      if (trajectory && trajectory->wants(done)) trajectory->note(step, first_pictures, job.group);
      if (step % 32 == 0) current_device()->synchronize();  // so that the progress shown is real
      job.progress({activity, done / round * steps() + step, total,
                    static_cast<double>(count) / static_cast<double>(total)});
    }
    std::vector<float> images;
    share_failure(job.group, [&] { images = results(own, given); });
    take(images);
  }
  if (trajectory && job.group.rank() == 0) trajectory->write();
}

Images ImageSampler::images(const Job& job, const char* activity) {
  Images all = {plan_.output_shape()};
  const auto append = [&](std::span<const float> own) {
    const std::vector<float> round = gather_values(job.group, std::vector(own.begin(), own.end()));
    all.values.insert(all.values.end(), round.begin(), round.end());
  };
  draw_images(job, append, activity);
  return all;
}

}  // namespace ddpm
