#include "apps/jobs/sample.h"

#include <algorithm>
#include <cmath>

#include "apps/common/batch_fit.h"
#include "apps/common/label_rows.h"
#include "apps/common/overwrites.h"
#include "apps/jobs/sample_plan.h"
#include "apps/jobs/stored_run.h"
#include "models/diffusion/interpolation.h"
#include "models/diffusion/names.h"
#include "models/model.h"
#include "models/pipeline_folder.h"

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

void spare_inputs(const SampleRequest& request, const SamplePlan& plan, PipelineFolder& model) {
  Outputs outputs;
  if (!request.out.empty()) outputs.add("--out", request.out);
  outputs.add("--trajectory", request.trajectory);
  if (request.init_noise) outputs.spare("--init-noise", *request.init_noise);
  if (request.image) outputs.spare("--image", *request.image);
  if (request.mask) outputs.spare("--mask", *request.mask);
  for (const Path& image : plan.given.images.files) outputs.spare("--image", image);
  for (const Path& mask : plan.given.masks.files) outputs.spare("--mask", mask);
  for (const std::string& end : request.interpolate) outputs.spare("--interpolate", end);
  outputs.spare_model(model);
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

PipelineFolder open_model(const std::string& name, const std::optional<std::string>& weights,
                          const Job& job) {
  PipelineFolder model(name, job.notice, job.on_download(),
                       kWeights.parse(weights.value_or("ema"), "--weights"));
  recall_earlier_run(model, job.notice);
  return model;
}

SampleSummary sample(const SampleRequest& request, PipelineFolder& folder, const Job& job,
                     const TakeImages& take) {
  ModelSpec spec = folder.spec();
  settle_last_row(spec, request.every_row_a_class, 0, job);
  const SamplePlan plan = plan_sampling(request, spec, job);
  spare_inputs(request, plan, folder);
  ImageLabels labels = {nullptr, spec.class_names};
  if (request.label || request.each_label)
    labels.of = [&](int64_t index) { return plan.label_of(index); };
  warn_of_schedule(spec.scheduler.diffusion.schedule, job.notice);
  const bool writes = job.group.rank() == 0 && !request.out.empty();
  const auto writer =
      writes ? open_image_writer(request.out, plan.shape, plan.count, plan.grid_columns, labels)
             : nullptr;
  start_device(request.device, job);
  const int steps = draw_samples(request, plan, spec, folder, job, [&](std::span<const float> own) {
    if (take) take(own);
    const std::vector<float> all = gather_values(job.group, std::vector(own.begin(), own.end()));
    if (writes) writer->append(all);
  });
  if (writes) writer->finish();
  return {plan.count, plan.shape, kSamplers.of(plan.options.kind),
          kSpacings.of(plan.options.spacing), steps};
}

int draw_samples(const SampleRequest& request, const SamplePlan& plan, const ModelSpec& spec,
                 PipelineFolder& folder, const Job& job, const TakeImages& take) {
  const int64_t share = ceil_div(plan.count, job.group.size());
  const int64_t usual = ceil_div(share, ceil_div(share, current_device()->is_cuda() ? 256 : 32));
  const int batch = fitting_batch(
      request.batch ? std::optional(std::min(*request.batch, share)) : std::nullopt, usual, job,
      [&](int size) { make_sampler(Model(spec), plan, plan.options, size); });
  const Model model(spec);
  folder.assign_weights(model.parameters());
  Sampler sampler = make_sampler(model, plan, plan.options, batch);
  std::optional<Trajectory> trajectory;
  if (request.trajectory) trajectory.emplace(*request.trajectory, plan, sampler.steps());
  const std::vector<float> inverted_ends = plan.ends.empty() ? plan.ends : invert_ends(model, plan);

  // In each round every rank draws one batch.
  const int64_t round = int64_t{batch} * job.group.size(), rounds = ceil_div(plan.count, round);
  for (int64_t done = 0; done < plan.count; done += round) {
    const int64_t first = std::min(done + int64_t{batch} * job.group.rank(), plan.count);
    const int64_t own = std::min<int64_t>(plan.count - first, batch);
    if (request.each_label) sampler.set_labels(plan.labels_from(first, batch));
    if (plan.given.is_folder) place_given_images(plan, first, batch, sampler);
    std::vector<float> start = sampler.starting_point(first);
    if (own > 0) place_given_starts(plan, inverted_ends, first, own, start);

    sampler.restart(start, first);
    for (int step = 0; step <= sampler.steps(); ++step) {
      if (step > 0) sampler.program().run();
      if (trajectory && trajectory->wants(done)) trajectory->note(step, sampler, own, job.group);
      if (step % 32 == 0) current_device()->synchronize();  // so that the progress shown is real
      const int64_t total = rounds * sampler.steps();
      job.progress({"sampling", done / round * sampler.steps() + step, total,
                    static_cast<double>(plan.count) / static_cast<double>(total)});
    }
    std::vector<float> images = sampler.state();
    images.resize(own * plan.shape.values());
    DDPM_REQUIRE(
        std::ranges::all_of(images, [](float value) { return std::isfinite(value); }),
        "sampling gave values that are not finite: try --clip rederive, less --guidance or "
        "--precision fp32");
    take(images);
  }
  if (trajectory && job.group.rank() == 0) trajectory->write();
  return sampler.steps();
}

}  // namespace ddpm
