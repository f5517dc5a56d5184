#include "apps/jobs/train_recipe.h"

namespace ddpm {
namespace {

// The usual choice, and the other one.
using EitherOr = Names<bool, 2>;
constexpr EitherOr kIsFast = {{"paper", "fast"}}, kIsMuon = {{"adam", "muon"}},
                   kIsLogNormal = {{"uniform", "log-normal"}};

}  // namespace

void take_recipe(TrainOptions& o, Preset& preset) {
  const bool is_fast = kIsFast.parse(or_default(o.recipe, "paper"), "--recipe");
  const FastRecipe& fast = preset.fast;
  if (kIsMuon.parse(or_default(o.optimizer, kIsMuon.of(is_fast)), "--optimizer"))
    or_default(o.muon_lr, fast.muon_rate);
  or_default(o.weight_decay, is_fast ? fast.weight_decay : 0);
  if (or_default(o.lr_decay, is_fast ? "linear" : "none") != "none")
    or_default(o.decay_share, TrainerOptions().decay_share);
  if (!is_fast) return;
  preset.recipe.steps = fast.steps;
  preset.recipe.learning_rate = fast.learning_rate;
  preset.recipe.warmup = fast.warmup;
  Diffusion& diffusion = preset.spec.scheduler.diffusion;
  const bool needs_uniform_t = o.loss == "vlb" || o.loss == "hybrid" ||
                               o.variance.value_or(kVariances.of(diffusion.variance)) == "learned";
  if (or_default(o.draw_t, kIsLogNormal.of(!needs_uniform_t)) == "log-normal") {
    or_default(o.log_sigma_mean, fast.log_sigma.mean);
    or_default(o.log_sigma_std, fast.log_sigma.deviation);
  }
  if (preset.weights) return;
  diffusion.prediction = Prediction::v;
  if (!o.beta_start && !o.beta_end) diffusion.schedule = Schedule({.kind = BetaSchedule::cosine});
}

ObjectiveOptions resolve_weighting(TrainOptions& o) {
  ObjectiveOptions objective;
  DDPM_REQUIRE(!o.snr_gamma || o.loss == "min-snr", "--snr-gamma needs --loss min-snr");
  if (o.loss == "min-snr") objective.snr_gamma = or_default(o.snr_gamma, objective.snr_gamma);
  if (kIsLogNormal.parse(or_default(o.draw_t, "uniform"), "--draw-t")) {
    objective.log_sigma = LogNormal{or_default(o.log_sigma_mean, LogNormal().mean),
                                    or_default(o.log_sigma_std, LogNormal().deviation)};
  }
  DDPM_REQUIRE(objective.log_sigma || (!o.log_sigma_mean && !o.log_sigma_std),
               "--log-sigma-mean and --log-sigma-std need --draw-t log-normal");
  return objective;
}

void set_recipe_parts(TrainOptions o, TrainerOptions& trainer) {
  trainer.objective = resolve_weighting(o);
  DDPM_REQUIRE(o.muon_lr.has_value() == (o.optimizer == "muon"),
               "--muon-lr and --optimizer muon need each other");
  // A layer that meets pixels or labels does not map one space of features to another.
  trainer.muon = {.learning_rate = o.muon_lr.value_or(0),
                  .except = {"conv_in.", "conv_out.", "class_embedding."}};
  trainer.weight_decay = o.weight_decay.value_or(0);
  trainer.rate_decay = kRateDecays.parse(o.lr_decay.value_or("none"), "--lr-decay");
  DDPM_REQUIRE(!o.decay_share || trainer.rate_decay != RateDecay::none,
               "--decay-share needs --lr-decay linear or cosine");
  trainer.decay_share = o.decay_share.value_or(trainer.decay_share);
}

}  // namespace ddpm
