#include "apps/jobs/evaluate.h"

#include <algorithm>
#include <cmath>

#include "apps/common/batch_fit.h"
#include "models/model.h"
#include "models/names.h"
#include "models/pipeline_folder.h"

namespace ddpm {
namespace {

// The data's labels if they are the model's classes, and otherwise "no label".
std::optional<int> label_for_all(const ModelSpec& spec, const Dataset& images, const Job& job) {
  const bool same_classes = spec.class_names.empty()
                                ? std::ssize(images.class_names) == spec.no_label()
                                : images.class_names == spec.class_names;
  if (!spec.takes_labels() || (same_classes && !images.labels.empty())) return std::nullopt;
  DDPM_REQUIRE(spec.knows_no_label,
               "this model needs labels, and the data does not have its classes");
  job.notice("the data does not have the model's classes, so it is scored without labels");
  return spec.no_label();
}

// t counts from 1 here, as in the paper: the first row of the bound is the decoder's term.
std::string per_step_csv(const std::string& metric, const Score& score) {
  std::string text = fmt::format("t,{}\n", metric);
  for (size_t t = 0; t < score.by_timestep.size(); ++t)
    text += fmt::format("{},{:.9g}\n", t + 1, score.by_timestep[t]);
  return text;
}

}  // namespace

Evaluation evaluate(const EvalRequest& request, const Job& job) {
  constexpr Names<Metric, 2> kMetrics = {{"loss", "bpd"}};
  const ModelSpec spec = read_pipeline_spec(request.model, job.notice);
  ScoringOptions options = {.metric = kMetrics.parse(request.metric, "--metric"),
                            .variance = spec.scheduler.diffusion.variance,
                            .seed = request.seed,
                            .with_labels = spec.takes_labels()};
  DDPM_REQUIRE(!request.variance || options.metric == Metric::bpd,
               "--variance belongs to --metric bpd");
  if (request.variance) options.variance = kVariances.parse(*request.variance, "--variance");
  std::optional<AtomicFile> per_step;
  if (request.per_step && job.group.rank() == 0) per_step.emplace(*request.per_step);
  start_device(request.device, job);

  const Dataset images =
      choose_split(load_data(request.data, spec.unet.image_shape(), job), request.split)
          .head(request.count.value_or(INT32_MAX));
  options.one_label = label_for_all(spec, images, job);
  const auto make_scorer = [&](const Model& model, int batch) {
    options.batch = batch;
    auto scorer = std::make_unique<Scorer>(model.denoiser(), model.diffusion(), images, options);
    scorer->program().prepare();
    return scorer;
  };
  const int batch = fitting_batch(request.batch, current_device()->is_cuda() ? 250 : 25, job,
                                  [&](int size) { make_scorer(Model(spec), size); });
  const Model model(spec);
  assign_pipeline_weights(request.model, model.parameters());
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
  return {options.metric, options.variance, images.count(), score};
}

}  // namespace ddpm
