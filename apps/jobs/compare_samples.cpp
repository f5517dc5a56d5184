#include "apps/jobs/compare_samples.h"

#include "apps/common/batch_fit.h"
#include "apps/jobs/sample_plan.h"
#include "apps/jobs/scored_images.h"
#include "apps/jobs/train_options.h"
#include "engine/io/text.h"
#include "models/data_reading.h"
#include "models/diffusion/reverse_table.h"
#include "models/quality/compared_sets.h"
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

// Whether it is an array of floats [N, C, H, W], as `sample --out x.npy` writes.
bool holds_raw_samples(const Path& path) {
  const std::string ending = lower_case(path.extension());
  if (ending != ".npy" && ending != ".npz") return false;
  const auto as = [&](const char* layout) {
    return peek_at_data({.path = path, .layout = layout, .range = "0,255"});
  };
  const auto first = as("nchw");
  return first && first->second == DType::f32 && first != as("nhwc") &&
         (first->first.channels == 1 || first->first.channels == 3);
}

Dataset load_samples(const EvalRequest& r, const Job& job) {
  const Job reading = {job.group,
                       [&job](const std::string& notice) { job.notice(with_sample_flags(notice)); },
                       job.progress};
  DataFlags flags = {.path = r.samples,
                     .size = r.data.size,
                     .layout = r.samples_layout,
                     .range = r.samples_range,
                     .use_cache = false};
  if (flags.layout != "nhwc" && holds_raw_samples(*r.samples)) {
    flags.layout = "nchw";
    if (!flags.range) job.notice("the samples are floats [N, C, H, W], so they span -1 to 1");
    or_default(flags.range, "-1,1");
  }
  try {
    return load_data(flags, ImageShape(), reading).all;
  } catch (const Error& error) {
    fail("{}", with_sample_flags(error.what()));
  }
}

void check_compared(const Dataset& images, const char* flag) {
  check_feature_channels(images.shape.channels);
  DDPM_REQUIRE(images.count() >= kLeastImages,
               "a distance needs at least {} images a side, and {} gives {}", kLeastImages, flag,
               images.count());
}

// How often each row is to be drawn: as in the compared images, or else as in the model's own.
std::vector<int64_t> label_shares(const Dataset& real, const ModelSpec& spec, const Job& job) {
  if (const std::optional<Dataset> labelled = with_model_labels(real, spec, job))
    return label_counts(*labelled, spec.no_label() + 1);
  if (spec.training && std::ssize(spec.training->class_counts) == spec.class_count()) {
    job.notice("the data does not have the model's classes, so they come in their training shares");
    return spec.training->class_counts;
  }
  job.notice("the data does not have the model's classes, so they come in equal shares");
  return std::vector<int64_t>(spec.class_count(), 1);  // NOLINT(modernize-return-braced-init-list)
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

Comparison compare_samples(const EvalRequest& request, PipelineFolder* model, const Job& job) {
  check_comparison_flags(request);
  Comparison result = {.features = request.features.value_or(kUsualFeatures)};
  DDPM_REQUIRE(
      !model || model->spec().autoencoder.empty(),
      "{} draws latents, and DINOv2 takes pictures: decode them, and give those as --samples",
      *request.model);
  const Dinov2Folder network(result.features, job.notice, job.on_download());
  start_device(request.device, job);
  result.precision = current_device()->precision;

  // The data is brought to the samples' size, since another size alone would set the two apart.
  const int64_t count = request.count.value_or(usual_distance_count());
  Dataset given;
  if (!model) {
    given = pick_images(load_samples(request, job), count, request.pick.value_or("random"),
                        request.seed, job);
    check_compared(given, "--samples");
  }
  const ImageShape shape =
      model ? model->spec().unet.image_shape() : ImageShape{given.shape.height, given.shape.width};
  const ScoredImages scored = choose_scored_images(request, model, shape, count, "all", job);
  const Dataset& real = scored.images;
  result.part = scored.part;
  check_compared(real, "--data");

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
    SamplePlan plan = plan_sampling(sampling, spec, job);
    if (sampling.each_label) plan.labels = labels_in_shares(label_shares(real, spec, job), count);
    warn_of_few_images(real.count(), count, drawn.width, job.notice);
    const int steps = draw_samples(
        sampling, plan, spec, *model, job,
        [&](std::span<const float> own) { taker.append(drawn, plan.shape, own, job.group); });
    result.count = count;
    result.sampling = fmt::format("--sampler {} --steps {} --spacing {} --clip {}",
                                  kSamplers.of(plan.options.kind), steps,
                                  kSpacings.of(plan.options.spacing), kClips.of(plan.options.clip));
  } else {
    warn_of_few_images(real.count(), given.count(), drawn.width, job.notice);
    drawn = taker.of(given, job.group, showing("features of the samples"));
    result.count = given.count();
  }
  const auto on_progress = showing("features of the data");
  const Features reference = request.data.use_cache
                                 ? taker.cached(real, job.group, on_progress, job.notice)
                                 : taker.of(real, job.group, on_progress);
  result.data_count = real.count();
  if (job.group.rank() != 0) return result;
  const int threads = current_device()->threads;
  result.frechet = frechet_distance(reference, drawn, threads);
  result.kernel = kernel_distance(reference, drawn, request.seed, threads);
  result.coverage = precision_and_recall(reference, drawn, request.seed, threads);
  return result;
}

}  // namespace ddpm
