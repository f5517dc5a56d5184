#include "models/training/recipes.h"

#include "models/diffusion/names.h"

namespace ddpm {
namespace {

// For a network that comes from a file. A preset changes what it knows better.
constexpr const char* kPaperRecipe = R"(
    steps = 10_000
    batch = 32
    lr = 1e-4
    muon-lr = 1e-3
    warmup = 100
    flip = false)";

constexpr const char* kFastRecipe = R"(
    steps = 3000
    lr = 2e-4
    warmup = 100
    lr-decay = "linear"
    optimizer = "muon"
    draw-t = "log-normal"
    log-sigma-mean = -0.8
    log-sigma-std = 1.4)";

template <class T>
void resolve(Settings& settings, const char* key, T& value) {
  value = settings.emplace(key, value).first->template get<T>();
}

template <class Enum, size_t kCount>
void resolve(Settings& settings, const char* key, const Names<Enum, kCount>& names, Enum& value) {
  std::string word = names.of(value);
  resolve(settings, key, word);
  value = names.parse(word, key);
}

Schedule resolve_flow(Settings& settings, const ScheduleOptions& before) {
  int timesteps = before.timesteps;
  double shift = before.flow_shift.value_or(1);
  resolve(settings, "timesteps", timesteps);
  resolve(settings, "flow-shift", shift);
  return Schedule({.timesteps = timesteps, .flow_shift = shift});
}

Schedule resolve_schedule(Settings& settings, ScheduleOptions schedule) {
  schedule.flow_shift.reset();
  for (const char* key : {"schedule", "timesteps", "beta-start", "beta-end"}) {
    if (settings.contains(key)) schedule.betas.clear();
  }
  if (schedule.betas.empty()) {
    resolve(settings, "schedule", kSchedules, schedule.kind);
    resolve(settings, "timesteps", schedule.timesteps);
    if (schedule.kind != BetaSchedule::cosine) {
      resolve(settings, "beta-start", schedule.beta_start);
      resolve(settings, "beta-end", schedule.beta_end);
    }
  }
  resolve(settings, "zero-snr", schedule.zero_snr);
  return Schedule(schedule);
}

}  // namespace

Settings with_recipe(const Settings& given, const ModelSource& model) {
  check_values(given);
  Settings recipe = {{"recipe", "paper"}};
  const auto add = [&](const std::string& toml) {
    recipe.update(parse_settings(toml, "a recipe"));
  };
  add(kPaperRecipe);
  if (model.preset) add(model.preset->recipe);
  if (given.value("recipe", recipe["recipe"]) != "fast") return with_defaults(given, recipe);

  add(kFastRecipe);
  if (!model.trained) recipe["predict"] = "v";
  if (!model.trained && !given.contains("beta-start") && !given.contains("beta-end"))
    recipe["schedule"] = "cosine";
  if (model.preset) add(model.preset->fast_recipe);
  // The bound is estimated from uniform timesteps.
  const std::string loss = given.value("loss", ""),
                    variance = kVariances.of(model.spec.scheduler.diffusion.variance);
  if (loss == "vlb" || loss == "hybrid" || given.value("variance", variance) == "learned")
    recipe["draw-t"] = "uniform";
  return with_defaults(given, recipe);
}

void resolve_diffusion(Settings& settings, SchedulerConfig& scheduler) {
  Diffusion& diffusion = scheduler.diffusion;
  resolve(settings, "predict", kPredictions, diffusion.prediction);
  if (diffusion.prediction == Prediction::flow) {
    diffusion.schedule = resolve_flow(settings, diffusion.schedule.options());
    diffusion.variance = Variance::small;
  } else {
    diffusion.schedule = resolve_schedule(settings, diffusion.schedule.options());
    if (settings.value("loss", "") == "hybrid") diffusion.variance = Variance::learned;
    resolve(settings, "variance", kVariances, diffusion.variance);
  }
  diffusion.direct_variance &= diffusion.variance == Variance::learned;
  scheduler = scheduler_for(diffusion, scheduler.sampling);
}

}  // namespace ddpm
