#include "models/quality/evaluate.h"

#include <cmath>

#include "kernels/core/option_name.h"
#include "models/autoencoder/latent_data.h"
#include "models/job/batch_fit.h"
#include "models/model_internals.h"
#include "models/quality/scored_images.h"

namespace ddpm {

Evaluation evaluate(const Model& model, const Data& data, const EvalRequest& request,
                    const Job& job) {
  DDPM_REQUIRE_OPTIONS(!request.variance || request.metric == Metric::bpd,
                       "`variance` belongs to `metric = bpd`");
  ModelSpec spec = ModelInternals::current_spec(model);
  const ScoredImages scored =
      choose_scored_images(data, request, spec.training.value_or(TrainingRecord()), job);
  spec.check_kind_of_data(scored.images);
  spec.settle_last_row(request.every_row_a_class, scored.images.class_names.size(), job.notice);
  DDPM_REQUIRE_OPTIONS(!spec.autoencoder || request.metric != Metric::bpd,
                       "a latent model gives pictures no likelihood: use `metric = loss or fd`");
  spec.network_shape(scored.images.shape);  // for its refusal
  spec.warn_of_other_units(scored.images, job.notice);
  Dataset images = labelled_for(spec.in_model_units(scored.images), spec, job);
  if (spec.autoencoder) images = encode_means(spec.autoencoder, images, job);

  ScoringOptions options = {.metric = request.metric,
                            .variance = request.variance.value_or(model.diffusion().variance),
                            .seed = request.seed,
                            .with_labels = spec.takes_labels()};
  const auto make_scorer = [&](int batch) {
    options.batch = batch;
    auto scorer = std::make_unique<Scorer>(model.denoiser(), model.diffusion(), images, options);
    scorer->program().prepare();
    return scorer;
  };
  const int usual_batch = current_device()->is_cuda() ? 250 : 25;
  const auto scorer = make_scorer(fitting_batch(request.batch, usual_batch, job, make_scorer));

  // Few images are taken several times, so that every timestep is drawn.
  const int64_t draws = round_up(int64_t{model.diffusion().schedule.timesteps()}, images.count());
  const Score score = options.metric == Metric::bpd
                          ? scorer->bound(job.group, job.counting("scoring"))
                          : scorer->loss(draws, job.group, job.counting("scoring"));
  DDPM_REQUIRE_OPTIONS(job.group.rank() != 0 || std::isfinite(score.total),
                       "the model's output is not finite on this data: try `precision = fp32`");
  return {score, options.variance, images.count(), scored.part};
}

}  // namespace ddpm
