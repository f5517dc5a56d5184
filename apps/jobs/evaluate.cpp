#include "apps/jobs/evaluate.h"

#include <algorithm>
#include <cmath>

#include "apps/common/batch_fit.h"
#include "apps/common/label_rows.h"
#include "apps/common/latents.h"
#include "apps/common/overwrites.h"
#include "apps/jobs/scored_images.h"
#include "models/diffusion/names.h"
#include "models/model.h"
#include "models/pipeline_folder.h"

namespace ddpm {
namespace {

Dataset labelled_for(Dataset images, const ModelSpec& spec, const Job& job) {
  if (!spec.takes_labels()) return images;
  if (std::optional<Dataset> labelled = with_model_labels(images, spec, job)) return *labelled;
  DDPM_REQUIRE(spec.knows_no_label,
               "this model needs labels, and the data does not have its classes");
  job.notice("the data does not have the model's classes, so it is scored without labels");
  images.labels.assign(images.count(), spec.no_label());
  return images;
}

// t counts from 1 here, as in the paper: the first row of the bound is the decoder's term.
std::string per_step_csv(const std::string& metric, const Score& score) {
  std::string text = fmt::format("t,{}\n", metric);
  for (size_t t = 0; t < score.by_timestep.size(); ++t)
    text += fmt::format("{},{:.9g}\n", t + 1, score.by_timestep[t]);
  return text;
}

}  // namespace

Evaluation evaluate(const EvalRequest& request, PipelineFolder& folder, const Job& job) {
  constexpr Names<Metric, 3> kMetrics = {{"loss", "bpd", "fd"}};  // the last is only for the error
  DDPM_REQUIRE(!request.samples && !request.samples_layout && !request.samples_range &&
                   !request.features && !request.sampling.chooses_a_sampler(),
               "--samples, --features and the flags of a sampler belong to --metric fd");
  ModelSpec spec = folder.spec();
  ScoringOptions options = {.metric = kMetrics.parse(request.metric, "--metric"),
                            .variance = spec.scheduler.diffusion.variance,
                            .seed = request.seed,
                            .with_labels = spec.takes_labels()};
  DDPM_REQUIRE(!request.variance || options.metric == Metric::bpd,
               "--variance belongs to --metric bpd");
  if (request.variance) options.variance = kVariances.parse(*request.variance, "--variance");
  Outputs outputs;
  outputs.add("--per-step", request.per_step);
  outputs.spare_data(request.data);
  outputs.spare_model(folder);
  std::optional<AtomicFile> per_step;
  if (request.per_step && job.group.rank() == 0) per_step.emplace(*request.per_step);
  DeviceFlags device = request.device;
  // Rounding to 16 bits adds to every term of the bound, by about 0.025 bits in all.
  if (options.metric == Metric::bpd && !device.precision) device.precision = "fp32";
  start_device(device, job);

  const ScoredImages scored =
      choose_scored_images(request, &folder, spec.unet.image_shape(),
                           request.count.value_or(INT32_MAX), std::nullopt, job);
  refuse_pictures_for_latents(spec, scored.images);
  settle_last_row(spec, request.every_row_a_class, scored.images.class_names.size(), job);
  const Dataset images = labelled_for(scored.images, spec, job);
  const auto make_scorer = [&](const Model& model, int batch) {
    options.batch = batch;
    auto scorer = std::make_unique<Scorer>(model.denoiser(), model.diffusion(), images, options);
    scorer->program().prepare();
    return scorer;
  };
  const int batch = fitting_batch(request.batch, current_device()->is_cuda() ? 250 : 25, job,
                                  [&](int size) { make_scorer(Model(spec), size); });
  const Model model(spec);
  folder.assign_weights(model.parameters());
  const auto scorer = make_scorer(model, batch);

  // Few images are taken several times, so that every timestep is drawn.
  const int64_t draws = round_up(int64_t{model.diffusion().schedule.timesteps()}, images.count());
  const auto on_progress = [&](int64_t done, int64_t total) {
    job.progress({"scoring", done, total, 1});
  };
  const Score score = options.metric == Metric::bpd ? scorer->bound(job.group, on_progress)
                                                    : scorer->loss(draws, job.group, on_progress);
  DDPM_REQUIRE(job.group.rank() != 0 || std::isfinite(score.total),
               "the model's output is not finite on this data: try --precision fp32");
  if (per_step) {
    per_step->write(bytes_of(per_step_csv(request.metric, score)));
    per_step->commit();
  }
  return {options.metric, options.variance, images.count(),
          score,          scored.part,      current_device()->precision};
}

}  // namespace ddpm
