#include "apps/jobs/train_defaults.h"

#include <algorithm>

#include "apps/jobs/stored_run.h"
#include "apps/jobs/train_recipe.h"
#include "engine/io/text.h"
#include "models/unet/config_json.h"

namespace ddpm {
namespace {

template <class Enum, size_t kCount>
void resolve_choice(std::optional<std::string>& option, const char* flag,
                    const Names<Enum, kCount>& names, Enum& value) {
  value = names.parse(or_default(option, names.of(value)), flag);
}

Schedule resolve_flow(TrainOptions& o, const ScheduleOptions& before) {
  DDPM_REQUIRE(
      !o.schedule && !o.beta_start && !o.beta_end && !o.zero_snr.value_or(false) && !o.variance,
      "--predict flow follows a straight line with no fresh noise, so it takes no --schedule, "
      "--beta-start, --beta-end, --zero-snr or --variance");
  return Schedule({.timesteps = static_cast<int>(or_default(o.timesteps, before.timesteps)),
                   .flow_shift = or_default(o.flow_shift, before.flow_shift.value_or(1))});
}

Schedule resolve_schedule(TrainOptions& o, ScheduleOptions schedule) {
  DDPM_REQUIRE(!o.flow_shift, "--flow-shift needs --predict flow");
  schedule.flow_shift.reset();
  if (o.schedule || o.timesteps || o.beta_start || o.beta_end) schedule.betas.clear();
  if (schedule.betas.empty()) {
    resolve_choice(o.schedule, "--schedule", kSchedules, schedule.kind);
    schedule.timesteps = static_cast<int>(or_default(o.timesteps, schedule.timesteps));
    if (schedule.kind == BetaSchedule::cosine) {
      DDPM_REQUIRE(!o.beta_start && !o.beta_end,
                   "the cosine schedule takes no --beta-start or --beta-end");
    } else {
      schedule.beta_start = or_default(o.beta_start, schedule.beta_start);
      schedule.beta_end = or_default(o.beta_end, schedule.beta_end);
    }
  }
  schedule.zero_snr = or_default(o.zero_snr, schedule.zero_snr);
  return Schedule(schedule);
}

void resolve_objective(TrainOptions& o, SchedulerConfig& scheduler) {
  Diffusion& diffusion = scheduler.diffusion;
  resolve_choice(o.predict, "--predict", kPredictions, diffusion.prediction);
  if (diffusion.prediction == Prediction::flow) {
    diffusion.schedule = resolve_flow(o, diffusion.schedule.options());
    diffusion.variance = Variance::small;
  } else {
    diffusion.schedule = resolve_schedule(o, diffusion.schedule.options());
    if (o.loss == "hybrid") diffusion.variance = Variance::learned;
    resolve_choice(o.variance, "--variance", kVariances, diffusion.variance);
  }
  diffusion.direct_variance &= diffusion.variance == Variance::learned;
  Loss loss = diffusion.variance == Variance::learned ? Loss::hybrid : Loss::simple;
  resolve_choice(o.loss, "--loss", kLosses, loss);
  check_loss(diffusion, loss, resolve_weighting(o));
  scheduler = scheduler_for(diffusion, scheduler.sampling);
}

// A column of measurements or captions gives nearly as many classes as images.
void refuse_single_image_classes(const Dataset& images) {
  constexpr int64_t kFewClasses = 20;
  std::vector<int64_t> counts(images.class_names.size());
  for (const int32_t label : images.labels) ++counts[label];
  const int64_t alone = std::ranges::count(counts, 1);
  DDPM_REQUIRE(alone <= kFewClasses || 2 * alone <= images.count(),
               "{} of the {} images are alone in their class, so labels such as \"{}\" look like "
               "measurements or captions. Group them into classes, name another --label-column, or "
               "pass --no-conditional; --single-image-classes takes them as they are",
               alone, images.count(),
               excerpt(images.class_names[std::ranges::find(counts, 1) - counts.begin()]));
}

void resolve_conditional(TrainOptions& o, bool by_default) {
  if (or_default(o.conditional, by_default))
    or_default(o.label_dropout, TrainerOptions().label_dropout);
  DDPM_REQUIRE(*o.conditional || !o.label_dropout, "--label-dropout needs --conditional");
}

void resolve_classes(TrainOptions& o, ModelSpec& spec, const Dataset& images) {
  resolve_conditional(o,
                      !images.labels.empty() || !images.why_no_labels.empty() || o.label_dropout);
  if (!*o.conditional) {
    spec.unet.classes.reset();
    spec.class_names.clear();
    spec.is_last_row_a_class = false;
    spec.knows_no_label = true;
    return;
  }
  DDPM_REQUIRE(!images.labels.empty(),
               "training on labels needs data that has them, such as a sub-folder for each class, "
               "and {} has none{}",
               *o.data.path, images.why_no_labels.empty() ? "" : ": " + images.why_no_labels);
  const auto classes = static_cast<int>(images.class_names.size());
  DDPM_REQUIRE(classes < kMostClasses, "the data has {} classes; the limit is {}", classes,
               kMostClasses - 1);
  if (!o.single_image_classes.value_or(false)) refuse_single_image_classes(images);
  spec.unet.classes = classes + 1;
  spec.is_last_row_a_class = false;
  spec.class_names = images.class_names;
  spec.knows_no_label = *o.label_dropout > 0;
}

void tell_defaults(const TrainOptions& o, const Recipe& recipe, const Job& job) {
  std::string taken;
  if (!o.steps) taken += fmt::format(" --steps {}", recipe.steps);
  if (!o.batch) taken += fmt::format(" --batch {}", recipe.batch);
  if (!o.lr) taken += fmt::format(" --lr {}", recipe.learning_rate);
  if (!o.warmup) taken += fmt::format(" --warmup {}", recipe.warmup);
  if (!o.flip) taken += recipe.flip ? " --flip" : " --no-flip";
  job.notice(fmt::format("fine-tuning {}{}{}", *o.model, taken.empty() ? "" : ", with the defaults",
                         taken));
}

// Unless a recipe is named, fine-tuning goes on with the model's own, and with its optimiser.
void take_trained_model(TrainOptions& o, Preset& preset, const Job& job) {
  preset.weights->weight_files();  // which the record must be about
  recall_earlier_run(*preset.weights, job.notice);
  const auto& record = preset.spec.training = preset.weights->spec().training;
  if (o.recipe || !record || record->recipe.empty()) return;
  o.recipe = record->recipe;
  or_default(o.optimizer, record->optimizer);
}

std::string size_text(ImageShape shape) { return fmt::format("{}x{}", shape.height, shape.width); }

}  // namespace

TrainOptions normalised(TrainOptions o) {
  const auto absolute = [](std::string& path) {
    DDPM_REQUIRE(!path.empty(), "a path cannot be empty");
    path =
        std::filesystem::weakly_canonical(std::filesystem::absolute(path_from_toml(path))).string();
  };
  check_ranges(o);
  if (o.data.path) absolute(*o.data.path);
  if (o.model && !find_preset(*o.model) && std::filesystem::exists(path_from_toml(*o.model)))
    absolute(*o.model);
  if (o.features && std::filesystem::exists(path_from_toml(*o.features))) absolute(*o.features);
  if (o.data.size) o.data.size = size_text(parse_size(*o.data.size));
  return o;
}

Preset resolve_options(TrainOptions& o, const Job& job) {
  DDPM_REQUIRE(o.data.path, "--data is required");
  const bool was_named = o.model.has_value();
  Preset preset =
      describe_model(or_default(o.model, "tiny"), was_named ? job.notice : nullptr,
                     job.on_download(), kWeights.parse(o.weights.value_or("ema"), "--weights"));
  DDPM_REQUIRE(!o.weights || preset.weights, "--weights needs a --model that has been trained");
  if (preset.weights) take_trained_model(o, preset, job);
  take_recipe(o, preset);
  ModelSpec& spec = preset.spec;
  const Recipe& recipe = preset.recipe;
  if (preset.weights) tell_defaults(o, recipe, job);
  resolve_objective(o, spec.scheduler);
  warn_of_schedule(spec.scheduler.diffusion.schedule, job.notice);
  spec.unet.dropout = or_default(o.dropout, spec.unet.dropout);
  if (o.conditional || !spec.takes_labels()) resolve_conditional(o, false);  // or the data says

  const int64_t interval = std::max<int64_t>(or_default(o.steps, recipe.steps) / 200, 500);
  for (auto* every : {&o.save_every, &o.eval_every}) or_default(*every, interval);
  or_default(o.preview_every, std::clamp<int64_t>(*o.steps / 5 / 50 * 50, 50, interval));
  or_default(o.batch, recipe.batch);
  or_default(o.lr, recipe.learning_rate);
  or_default(o.warmup, recipe.warmup);
  or_default(o.flip, recipe.flip);
  or_default(o.ema, 0.9999);
  or_default(o.grad_clip, 1);
  or_default(o.accumulate, 1);
  or_default(o.keep, 3);
  or_default(o.seed, 0);
  or_default(o.data.rules, DataRequest().rules);
  if (o.data.size) {
    const ImageShape size = parse_size(*o.data.size);
    spec.unet.check_image_size(size.height, size.width);
  }
  return preset;
}

ImageShape shape_wanted_by(const TrainOptions& options, const ModelSpec& spec) {
  return find_preset(*options.model) ? ImageShape{} : spec.unet.image_shape();
}

void resolve_for_data(TrainOptions& o, ModelSpec& spec, const Dataset& images, bool fine_tuning) {
  const UNetConfig before = spec.unet;
  fit_to_images(spec, images.shape);
  DDPM_REQUIRE(!fine_tuning || (spec.unet.in_channels == before.in_channels &&
                                spec.unet.out_channels == before.out_channels),
               "{} maps {} channels to {}, but this --channels and --variance need {} to {}",
               *o.model, before.in_channels, before.out_channels, spec.unet.in_channels,
               spec.unet.out_channels);
  resolve_classes(o, spec, images);
  o.data.size = size_text(images.shape);
  o.data.channels = images.shape.channels;
}

TrainerOptions trainer_options(const TrainOptions& o) {
  TrainerOptions options = {.steps = *o.steps,
                            .max_minutes = o.max_minutes,
                            .batch = static_cast<int>(*o.batch),
                            .seed = static_cast<uint64_t>(*o.seed),
                            .loss = kLosses.parse(*o.loss, "--loss"),
                            .flip = *o.flip,
                            .conditional = o.conditional.value_or(false),
                            .label_dropout = o.label_dropout.value_or(0),
                            .learning_rate = *o.lr,
                            .warmup = static_cast<int>(*o.warmup),
                            .max_norm = *o.grad_clip,
                            .ema_decay = *o.ema,
                            .accumulate = static_cast<int>(*o.accumulate),
                            .stream = o.stream,
                            .save_every = *o.save_every,
                            .preview_every = *o.preview_every,
                            .eval_every = *o.eval_every,
                            .keep = static_cast<int>(*o.keep)};
  set_recipe_parts(o, options);
  DDPM_REQUIRE(o.fd_every || (!o.fd_count && !o.features),
               "--fd-count and --features need --fd-every");
  options.fd_every = o.fd_every.value_or(0);
  options.fd_count = o.fd_count;
  if (o.features) options.features = path_from_toml(*o.features);
  return options;
}

}  // namespace ddpm
