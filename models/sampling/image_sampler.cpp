#include "models/sampling/image_sampler.h"

#include <algorithm>

#include "engine/io/state_dict.h"
#include "kernels/cluster/shared_failure.h"
#include "kernels/core/option_name.h"
#include "models/diffusion/interpolation.h"
#include "models/job/batch_fit.h"

namespace ddpm {
namespace {

Sampler make_sampler(const Model& model, const SamplePlan& plan, SamplerOptions options,
                     int batch) {
  if (plan.given.is_folder) {  // each image of a batch gets its own
    options.image.resize(batch * options.image.size());
    options.mask.resize(batch * options.mask.size());
  }
  Sampler sampler(model.denoiser(), model.diffusion(), plan.shape, batch, options,
                  model.spec().takes_labels());
  if (model.spec().takes_labels()) sampler.set_labels(plan.labels_from(0, batch));
  sampler.program().prepare();
  return sampler;
}

// The noise from which DDIM draws each of the two ends.
std::vector<float> invert_ends(const Model& model, const SamplePlan& plan) {
  SamplerOptions options = plan.options;
  options.invert = true;
  options.clip = Clip::none;
  options.threshold_ratio = 0;
  return make_sampler(model, plan, options, 2).draw_from(plan.ends);
}

// Replaces the seeded noise of the images from `first` by what the request gives instead.
void place_given_starts(const SamplePlan& plan, std::span<const float> inverted_ends, int64_t first,
                        int64_t count, std::vector<float>& start) {
  const int64_t values = plan.shape.values();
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

void place_given_images(const SamplePlan& plan, int64_t first, int batch, Sampler& sampler) {
  std::vector<int64_t> places(batch);
  for (int n = 0; n < batch; ++n) {
    places[n] = plan.start_of(std::min(first + n, plan.count - 1), plan.given.images.count());
  }
  GivenImages::Batch given = plan.given.load(places, plan.shape, [](const std::string&) {});
  sampler.set_image(std::move(given.images), given.masks);
}

// Evenly spaced moments of the first few images' way from noise.
class Trajectory {
 public:
  Trajectory(Path path, const SamplePlan& plan, int steps)
      : path_(std::move(path)), count_(std::min<int64_t>(plan.count, 16)), steps_(steps) {
    const bool animated = path_.extension() == ".gif";
    frames_.resize(std::min(steps, animated ? 50 : 10) + 1, Images{plan.shape});
    check_animation(path_, plan.shape, count_, static_cast<int>(frames_.size()));
  }

  // Collective. `own` is the number of this rank's images that are real.
  void note(int step, const Sampler& sampler, int64_t own, ProcessGroup& group) {
    for (size_t i = 0; i < frames_.size(); ++i) {
      if (i * steps_ / (frames_.size() - 1) != static_cast<size_t>(step)) continue;
      Images& frame = frames_[i];
      std::vector<float> state = sampler.state();
      state.resize(own * frame.shape.values());
      const std::vector<float> all = gather_values(group, state);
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
      sampler_(make_sampler(model_, plan_, plan_.options, batch)) {}

ImageSampler ImageSampler::fitting(const Model& model, const SamplePlan& plan, const Job& job) {
  const int64_t share = ceil_div(plan.count, job.group.size());
  const int64_t usual = ceil_div(share, ceil_div(share, current_device()->is_cuda() ? 256 : 32));
  const auto given = plan.batch ? std::optional(std::min(*plan.batch, share)) : std::nullopt;
  const int batch = fitting_batch(given, usual, job,
                                  [&](int size) { make_sampler(model, plan, plan.options, size); });
  return {model, plan, batch};
}

int64_t ImageSampler::passes() const { return round_up(plan_.count, batch_) * steps(); }

void ImageSampler::draw_images(const Job& job, const TakeImages& take, const char* activity) {
  std::optional<Trajectory> trajectory;
  if (plan_.trajectory) trajectory.emplace(*plan_.trajectory, plan_, steps());
  const std::vector<float> inverted = plan_.ends.empty() ? plan_.ends : invert_ends(model_, plan_);

  // In each round every rank draws one batch.
  const int64_t count = plan_.count, round = int64_t{batch_} * job.group.size();
  const int64_t total = ceil_div(count, round) * steps();
  for (int64_t done = 0; done < count; done += round) {
    const int64_t first = std::min(done + int64_t{batch_} * job.group.rank(), count);
    const int64_t own = std::min<int64_t>(count - first, batch_);
    if (model_.spec().takes_labels()) sampler_.set_labels(plan_.labels_from(first, batch_));
    if (plan_.given.is_folder) place_given_images(plan_, first, batch_, sampler_);
    std::vector<float> start = sampler_.starting_point(first);
    if (own > 0) place_given_starts(plan_, inverted, first, own, start);

    sampler_.restart(start, first);
    for (int step = 0; step <= steps(); ++step) {
      if (step > 0) sampler_.program().run();
      if (trajectory && trajectory->wants(done)) trajectory->note(step, sampler_, own, job.group);
      if (step % 32 == 0) current_device()->synchronize();  // so that the progress shown is real
      job.progress({activity, done / round * steps() + step, total,
                    static_cast<double>(count) / static_cast<double>(total)});
    }
    std::vector<float> images = sampler_.state();
    images.resize(own * plan_.shape.values());
    share_failure(job.group, [&] {
      DDPM_REQUIRE_OPTIONS(all_finite(images),
                           "sampling gave values that are not finite: try `clip = rederive`, less "
                           "`guidance` or `precision = fp32`");
    });
    take(images);
  }
  if (trajectory && job.group.rank() == 0) trajectory->write();
}

Images ImageSampler::images(const Job& job, const char* activity) {
  Images all = {plan_.shape};
  const auto append = [&](std::span<const float> own) {
    const std::vector<float> round = gather_values(job.group, std::vector(own.begin(), own.end()));
    all.values.insert(all.values.end(), round.begin(), round.end());
  };
  draw_images(job, append, activity);
  return all;
}

}  // namespace ddpm
