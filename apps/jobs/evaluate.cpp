#include "apps/jobs/evaluate.h"

#include <algorithm>
#include <cmath>

#include "apps/common/batch_fit.h"
#include "apps/common/latents.h"
#include "apps/common/overwrites.h"
#include "apps/jobs/stored_run.h"
#include "models/diffusion/names.h"
#include "models/model.h"
#include "models/pipeline_folder.h"

namespace ddpm {
namespace {

// The data's labels if they are the model's classes, and otherwise "no label".
std::optional<int> label_for_all(const ModelSpec& spec, const Dataset& images, const Job& job) {
  const bool same_classes = spec.class_names.empty()
                                ? std::ssize(images.class_names) == spec.class_count()
                                : images.class_names == spec.class_names;
  if (!spec.takes_labels() || (same_classes && !images.labels.empty())) return std::nullopt;
  DDPM_REQUIRE(spec.knows_no_label,
               "this model needs labels, and the data does not have its classes");
  job.notice("the data does not have the model's classes, so it is scored without labels");
  return spec.no_label();
}

// Of the run that a model's folder is, or lies in.
struct TrainedOn {
  DataFlags flags;
  std::string fingerprint;
};

TrainedOn training_data_of(const Path& model) {
  TrainedOn trained;
  if (model.empty()) return trained;
  const RunPaths run = run_around(model);
  if (!run.holds_run()) return trained;
  if (std::filesystem::exists(run.options()))
    trained.flags = as_stored(read_options(run.options()), run).data;
  if (const std::vector<Path> saved = run.checkpoints(); !saved.empty()) {
    trained.fingerprint = read_checkpoint_notes(saved[0]).data.fingerprint;
  }
  return trained;
}

// A test split if the data has one. Otherwise all of it, unless the model has seen most of it.
std::pair<Dataset, std::string> images_to_score(const EvalRequest& request,
                                                const PipelineFolder& model, const Job& job) {
  TrainedOn trained;
  try {
    trained = training_data_of(model.files().folder());
  } catch (const Error& error) {  // the model itself may be sound
    job.notice(fmt::format("cannot tell what this model was trained on: {}", error.what()));
  }
  DataFlags flags = request.data;
  std::error_code missing;
  const bool is_same_path =
      trained.flags.path && std::filesystem::equivalent(*trained.flags.path, *flags.path, missing);
  if (is_same_path) {
    if (!flags.rules) flags.rules = trained.flags.rules;
    if (!flags.label_column) flags.label_column = trained.flags.label_column;
    flags.leave_out = run_around(model.files().folder()).root;
  }
  const Data data = load_data(flags, model.spec().unet.image_shape(), job);
  const bool was_trained_on = is_same_path || data.train.fingerprint() == trained.fingerprint;
  const std::string split =
      request.split.value_or(data.has_own_test || (was_trained_on && data.test) ? "test" : "all");
  const Dataset images = choose_split(data, split);
  if (!request.split && was_trained_on && !data.has_own_test) {
    job.notice(data.test
                   ? fmt::format("the run was trained on this data, so the {} images that it held "
                                 "out are scored; --split all scores all {}",
                                 images.count(), data.all.count())
                   : "the run was trained on all of these images");
  }
  return {pick_images(images, request.count.value_or(INT32_MAX), request.pick.value_or("first"),
                      request.seed, job),
          split};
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
  constexpr Names<Metric, 3> kMetrics = {{"loss", "bpd", "fd"}};  // the last is only for the error
  DDPM_REQUIRE(!request.samples && !request.samples_layout && !request.samples_range &&
                   !request.features && !request.sampling.chooses_a_sampler(),
               "--samples, --features and the flags of a sampler belong to --metric fd");
  PipelineFolder folder = open_model(request.model.value(), request.weights, job);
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
  start_device(request.device, job);

  const std::pair<Dataset, std::string> scored = images_to_score(request, folder, job);
  const Dataset& images = scored.first;
  refuse_pictures_for_latents(spec, images);
  settle_last_row(spec, request.every_row_a_class, images.class_names.size(), job);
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
  return {options.metric, options.variance, images.count(), score, scored.second};
}

}  // namespace ddpm
