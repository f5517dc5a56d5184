// What a run stores when its network is the caller's own, and the checks of what the caller gives.
#include "models/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <iostream>

#include "engine/io/text.h"
#include "models/diffusion/names.h"
#include "models/diffusion/scheduler_json.h"
#include "models/quality/distances.h"
#include "models/training/run.h"
#include "models/training/saved_model.h"

namespace ddpm {
namespace {

void check_trainer_options(const TrainerOptions& o) {
  const auto within = [](const char* name, double value, double least, double most) {
    DDPM_REQUIRE(value >= least && value <= most,
                 "train: options.{} is {}, but must be from {} to {}", name, value, least, most);
  };
  DDPM_REQUIRE(!o.folder.empty(), "train: options.folder must name the run's folder");
  within("steps", static_cast<double>(o.steps), 1, kMostSteps);
  within("max_minutes", o.max_minutes.value_or(0), 0, 1e9);
  within("batch", o.batch, 1, kMostBatch);
  within("label_dropout", o.label_dropout, 0, 0.999);
  within("learning_rate", o.learning_rate, 1e-30, 1e30);
  within("warmup", o.warmup, 0, kMostSteps);
  within("max_norm", o.max_norm, 0, 1e30);
  within("ema_decay", o.ema_decay, 0, 1);
  within("accumulate", o.accumulate, 1, kMostAccumulations);
  within("save_every", static_cast<double>(o.save_every), 0, kMostSteps);
  within("preview_every", static_cast<double>(o.preview_every), 0, kMostSteps);
  within("eval_every", static_cast<double>(o.eval_every), 0, kMostSteps);
  within("keep", o.keep, 1, 1e6);
  within("weight_decay", o.weight_decay, 0, 1e30);
  within("decay_share", o.decay_share, 1e-9, 1);
  within("fd_every", static_cast<double>(o.fd_every), 0, kMostSteps);
  if (o.fd_count) within("fd_count", static_cast<double>(*o.fd_count), kLeastImages, kMostSamples);
}

void check_images(const char* split, const Dataset& images, const Dataset& train,
                  bool conditional) {
  DDPM_REQUIRE(images.count() > 0, "train: data.{} has no images", split);
  DDPM_REQUIRE(images.shape == train.shape,
               "train: the images of data.{} are not shaped as those of data.train", split);
  if (!conditional) return;
  DDPM_REQUIRE(std::ssize(images.labels) == images.count(),
               "train: options.conditional needs a label for each image, but data.{} has {} "
               "images and {} labels",
               split, images.count(), images.labels.size());
  for (const int32_t label : images.labels) {
    DDPM_REQUIRE(label >= 0 && label < std::ssize(train.class_names),
                 "train: data.{} has the label {}, but there are {} class_names", split, label,
                 train.class_names.size());
  }
}

// Lines of TOML, with the keys of `ddpm train`.
std::vector<std::string> fixed_options(const TrainerOptions& o, const Diffusion& diffusion) {
  return {fmt::format("seed = {}\n", o.seed),
          fmt::format("loss = \"{}\"\n", kLosses.of(loss_for(o, diffusion))),
          fmt::format("flip = {}\n", o.flip), fmt::format("conditional = {}\n", o.conditional),
          o.conditional ? fmt::format("label-dropout = {}\n", o.label_dropout) : ""};
}

// Those that came after the first release are stored only where they are used.
std::string later_fixed_options(const TrainerOptions& o, const Diffusion& diffusion) {
  std::string text;
  if (o.muon.learning_rate > 0)
    text += fmt::format("optimizer = \"muon\"\nmuon-except = {}\n", to_text(o.muon.except));
  if (const auto& normal = o.objective.log_sigma) {
    text += fmt::format("draw-t = \"log-normal\"\nlog-sigma-mean = {}\nlog-sigma-std = {}\n",
                        normal->mean, normal->deviation);
  }
  if (loss_for(o, diffusion) == Loss::min_snr &&
      o.objective.snr_gamma != ObjectiveOptions().snr_gamma) {
    text += fmt::format("snr-gamma = {}\n", o.objective.snr_gamma);
  }
  return text;
}

// They come last, in the order above.
std::string later_fixed_options(const std::string& stored) {
  const size_t first = std::min(
      {stored.find("\noptimizer = "), stored.find("\ndraw-t = "), stored.find("\nsnr-gamma = ")});
  return first == std::string::npos ? "" : stored.substr(first + 1);
}

std::string options_text(const TrainerOptions& o, const Diffusion& diffusion) {
  std::string text =
      fmt::format("steps = {}\nlr = {}\nwarmup = {}\ngrad-clip = {}\nema = {}\naccumulate = {}\n",
                  o.steps, o.learning_rate, o.warmup, o.max_norm, o.ema_decay, o.accumulate);
  if (o.muon.learning_rate > 0) text += fmt::format("muon-lr = {}\n", o.muon.learning_rate);
  if (o.weight_decay > 0) text += fmt::format("weight-decay = {}\n", o.weight_decay);
  if (o.rate_decay != RateDecay::none) {
    text += fmt::format("lr-decay = \"{}\"\ndecay-share = {}\n", kRateDecays.of(o.rate_decay),
                        o.decay_share);
  }
  text += fmt::format("batch = {}\n", o.batch);
  for (const std::string& line : fixed_options(o, diffusion)) text += line;
  return text + later_fixed_options(o, diffusion);
}

void check_same_run(const CheckpointNotes& stored, const TrainerOptions& options,
                    const Diffusion& diffusion) {
  const std::string run = shown(options.folder);
  DDPM_REQUIRE(!stored.model.contains("unet"),
               "{} is a run of `ddpm train`: resume it with that, or choose another options.folder",
               run);
  const Diffusion before =
      read_scheduler_config(stored.model.value("scheduler", Json::object()), run, {}).diffusion;
  DDPM_REQUIRE(scheduler_config_json({before}) == scheduler_config_json({diffusion}),
               "{} was trained for another diffusion, and resuming cannot change that", run);
  for (const std::string& line : fixed_options(options, diffusion)) {
    DDPM_REQUIRE(line.empty() || stored.options.find("\n" + line) != std::string::npos,
                 "{} was not started with {}, and resuming cannot change that: its options.toml "
                 "has the value",
                 run, line.substr(0, line.size() - 1));
  }
  DDPM_REQUIRE(later_fixed_options(stored.options) == later_fixed_options(options, diffusion),
               "{} was started with another options.muon or options.objective, and resuming cannot "
               "change that: its options.toml has the values",
               run);
}

}  // namespace

TrainingSummary train(const Denoiser& denoiser, Parameters& parameters, const Diffusion& diffusion,
                      const Data& data, const TrainerOptions& options) {
  return train(denoiser, parameters, diffusion, data, options, *single_process());
}

TrainingSummary train(const Denoiser& denoiser, Parameters& parameters, const Diffusion& diffusion,
                      const Data& data, const TrainerOptions& options, ProcessGroup& ranks) {
  DDPM_REQUIRE(denoiser && parameters.count() > 0, "train: it needs a denoiser with parameters");
  check_trainer_options(options);
  check_images("train", data.train, data.train, options.conditional);
  if (data.test) check_images("test", *data.test, data.train, options.conditional);

  OpenRun run(options.folder, options.resume, OptionNames(), ranks);
  if (run.checkpoint) check_same_run(run.checkpoint->notes(), options, diffusion);
  TrainerOptions settled = options;
  if (!settled.on_notice) {
    settled.on_notice = [](const std::string& notice) { std::cerr << printable(notice) << "\n"; };
  }
  if (ranks.rank() == 0) warn_of_schedule(diffusion.schedule, settled.on_notice);
  const SchedulerConfig scheduler = scheduler_for(diffusion);
  Trainee trainee = {denoiser, &parameters, diffusion, scheduler.sampling};
  if (options.conditional) trainee.classes = static_cast<int>(data.train.class_names.size());
  const RunContents contents = {options_text(options, diffusion),
                                Json{{"scheduler", scheduler_config_json(scheduler)}},
                                [=](const Path& folder, const Layout& layout, auto weights) {
                                  write_saved_model(folder, diffusion, layout, weights);
                                }};
  return train(trainee, data, settled, contents, run);
}

}  // namespace ddpm
