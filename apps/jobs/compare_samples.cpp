#include "apps/jobs/compare_samples.h"

#include "apps/common/batch_fit.h"
#include "apps/jobs/sample_plan.h"
#include "apps/jobs/stored_run.h"
#include "models/diffusion/reverse_table.h"
#include "models/quality/features.h"

namespace ddpm {
namespace {

void check_comparison_flags(const EvalRequest& r) {
  DDPM_REQUIRE(r.model.has_value() != r.samples.has_value(),
               "--metric fd scores either --model or --samples: give one");
  DDPM_REQUIRE(r.samples || (!r.samples_layout && !r.samples_range),
               "--samples-layout and --samples-range need --samples");
  DDPM_REQUIRE(!r.per_step, "--per-step belongs to --metric loss and bpd");
  DDPM_REQUIRE(r.model || (!r.sampling.chooses_a_sampler() && !r.variance && !r.weights &&
                           !r.every_row_a_class),
               "--samples are already drawn, so they take no --weights and no flag of a sampler");
  DDPM_REQUIRE(r.count.value_or(kLeastImages) >= kLeastImages,
               "a distance needs a --count of {} or more", kLeastImages);
}

// The reader's messages name the flags of --data.
std::string with_sample_flags(std::string message) {
  for (const std::string ending : {"-range", "-layout"}) {
    for (size_t at = 0; (at = message.find("--data" + ending, at)) != std::string::npos;)
      message.replace(at, 6, "--samples");
  }
  return message;
}

Dataset load_samples(const EvalRequest& r, const Job& job) {
  const Job reading = {job.group,
                       [&](const std::string& notice) { job.notice(with_sample_flags(notice)); },
                       job.progress};
  try {
    return load_data({.path = r.samples,
                      .size = r.data.size,
                      .layout = r.samples_layout,
                      .range = r.samples_range},
                     ImageShape(), reading)
        .all;
  } catch (const Error& error) {
    fail("{}", with_sample_flags(error.what()));
  }
}

Dataset compared_part(const Dataset& images, const char* flag, int64_t count, const EvalRequest& r,
                      const Job& job) {
  check_feature_channels(images.shape.channels);
  DDPM_REQUIRE(images.count() >= kLeastImages,
               "a distance needs at least {} images a side, and {} gives {}", kLeastImages, flag,
               images.count());
  return r.pick ? pick_images(images, count, *r.pick, r.seed, job) : typical_images(images, count);
}

// Unless a sampler is named, it is the one that training scores with.
SampleRequest sampling_of(const EvalRequest& r, const ModelSpec& spec, ImageShape shape,
                          int64_t count) {
  SampleRequest sampling = r.sampling;
  sampling.model = *r.model;
  sampling.seed = r.seed;
  sampling.count = count;
  sampling.batch = r.batch;
  sampling.variance = r.variance;
  sampling.size = fmt::format("{}x{}", shape.height, shape.width);
  sampling.each_label = spec.takes_labels() && spec.class_count() > 0;
  DDPM_REQUIRE(sampling.each_label || !sampling.guidance, "--guidance needs a model with classes");
  if (sampling.sampler || sampling.variance) return sampling;
  const SamplerOptions quick = quick_sampling(spec.scheduler.diffusion, {});
  sampling.sampler = kSamplers.of(quick.kind);
  or_default(sampling.spacing, kSpacings.of(quick.spacing));
  or_default(sampling.steps, quick.steps);
  return sampling;
}

}  // namespace

Comparison compare_samples(const EvalRequest& request, const Job& job) {
  check_comparison_flags(request);
  Comparison result = {.features = request.features.value_or(kUsualFeatures)};
  std::optional<PipelineFolder> model;
  DataFlags flags = request.data;
  if (request.model) {
    model.emplace(open_model(*request.model, request.weights, job));
    DDPM_REQUIRE(
        model->spec().autoencoder.empty(),
        "{} draws latents, and DINOv2 takes pictures: decode them, and give those as --samples",
        *request.model);
    if (const Path& folder = model->files().folder(); !folder.empty())
      flags.leave_out = run_around(folder).root;
  } else {
    flags.leave_out = *request.samples;
  }
  const Dinov2Folder network(result.features, job.notice, job.on_download());
  start_device(request.device, job);

  const int64_t count = request.count.value_or(usual_distance_count());
  const Data data = load_data(flags, model ? model->spec().unet.image_shape() : ImageShape(), job);
  result.split = request.split.value_or(model && data.has_own_test ? "test" : "all");
  const Dataset real =
      compared_part(choose_split(data, result.split), "--data", count, request, job);

  const int batch = fitting_batch(model ? std::nullopt : request.batch, usual_feature_batch(), job,
                                  [&](int size) { FeatureTaker(network.config(), size).none(); });
  FeatureTaker taker(network.config(), batch);
  taker.load(network);
  const auto showing = [&](const char* activity) {
    return [&job, activity](int64_t done, int64_t total) {
      job.progress({activity, done, total, 1});
    };
  };
  Features drawn = taker.none();
  if (model) {
    ModelSpec spec = model->spec();
    settle_last_row(spec, request.every_row_a_class, real.class_names.size(), job);
    const SampleRequest sampling = sampling_of(request, spec, real.shape, count);
    const SamplePlan plan = plan_sampling(sampling, spec, job);
    warn_of_few_images(real.count(), count, drawn.width, job.notice);
    const int steps = draw_samples(
        sampling, plan, spec, *model, job,
        [&](std::span<const float> own) { taker.append(drawn, plan.shape, own, job.group); });
    result.count = count;
    result.sampling = fmt::format("--sampler {} --steps {} --spacing {} --clip {}",
                                  kSamplers.of(plan.options.kind), steps,
                                  kSpacings.of(plan.options.spacing), kClips.of(plan.options.clip));
  } else {
    const Dataset given =
        compared_part(load_samples(request, job), "--samples", count, request, job);
    if (given.shape.height != real.shape.height || given.shape.width != real.shape.width) {
      job.notice(
          fmt::format("warning: the samples are {}x{} and the data {}x{}, which alone sets them "
                      "apart; --size brings both to one size",
                      given.shape.height, given.shape.width, real.shape.height, real.shape.width));
    }
    warn_of_few_images(real.count(), given.count(), drawn.width, job.notice);
    drawn = taker.of(given, job.group, showing("features of the samples"));
    result.count = given.count();
  }
  const Features reference =
      taker.cached(real, job.group, showing("features of the data"), job.notice);
  result.data_count = real.count();
  if (job.group.rank() != 0) return result;
  const int threads = current_device()->threads;
  result.frechet = frechet_distance(reference, drawn, threads);
  result.kernel = kernel_distance(reference, drawn, request.seed, threads);
  result.precision = share_inside(drawn, reference, threads);
  result.recall = share_inside(reference, drawn, threads);
  return result;
}

}  // namespace ddpm
