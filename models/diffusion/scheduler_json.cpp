#include "models/diffusion/scheduler_json.h"

#include <algorithm>

#include "kernels/core/check.h"
#include "models/diffusion/flow_json.h"
#include "models/diffusion/names.h"
#include "models/diffusion/other_schedulers.h"

namespace ddpm {
namespace {

// In the order of our enums, whose first values are diffusers' defaults.
const std::vector<std::string> kSchedulerClasses = {"DDPMScheduler", "DDIMScheduler"};
const std::vector<std::string> kBetaSchedules = {"linear", "scaled_linear", "squaredcos_cap_v2",
                                                 "sigmoid"};
// diffusers has no name for the last, and stops at this one instead of taking it for noise.
const std::vector<std::string> kPredictionTypes = {"epsilon", "sample", "v_prediction",
                                                   "posterior_mean"};
const std::vector<std::string> kTimestepSpacings = {"leading", "linspace", "trailing"};
// Two names for each Variance.
const std::vector<std::string> kVarianceTypes = {
    "fixed_small", "fixed_small_log", "fixed_large", "fixed_large_log", "learned_range", "learned"};

ScheduleOptions read_schedule_options(ConfigReader& in) {
  ScheduleOptions o;
  o.timesteps = in.integer("num_train_timesteps", o.timesteps, 2, Schedule::kMostTimesteps);
  o.kind = static_cast<BetaSchedule>(in.choice("beta_schedule", kBetaSchedules));
  o.beta_start = in.number("beta_start", o.beta_start, 0, 1);
  o.beta_end = in.number("beta_end", o.beta_end, 0, 1);
  o.zero_snr = in.flag("rescale_betas_zero_snr", false);
  for (const Json& beta : in.list("trained_betas", Schedule::kMostTimesteps)) {
    o.betas.push_back(in.as_number("trained_betas", beta, 0, 1));
  }
  if (!o.betas.empty() && std::ssize(o.betas) != o.timesteps) {
    in.refuse("num_train_timesteps", o.timesteps,
              fmt::format("{}, the length of trained_betas", o.betas.size()));
  }
  return o;
}

SamplerOptions read_sampling_defaults(ConfigReader& in) {
  SamplerOptions o;
  o.kind = static_cast<SamplerKind>(in.choice("_class_name", kSchedulerClasses));
  o.spacing = static_cast<Spacing>(in.choice("timestep_spacing", kTimestepSpacings));
  o.steps_offset = in.integer("steps_offset", 0, 0, Schedule::kMostTimesteps);
  o.end_at_image = in.flag("set_alpha_to_one", true);
  const bool clips = in.flag("clip_sample", true), thresholds = in.flag("thresholding", false);
  o.clip = clips || thresholds ? Clip::rederive : Clip::none;
  o.clip_range = in.number("clip_sample_range", 1, 1e-6, 1e30);
  const double ratio = in.number("dynamic_thresholding_ratio", 0.995, 1e-6, 1);
  o.threshold_ratio = thresholds ? ratio : 0;
  o.threshold_most = in.number("sample_max_value", 1, 1, 1e30);
  return o;
}

// Where diffusers takes null as the default, or may never look at the value.
void erase_nulls(Json& json) {
  for (const char* key :
       {"variance_type", "predict_epsilon", "beta_schedule", "beta_start", "beta_end",
        "steps_offset", "clip_sample_range", "dynamic_thresholding_ratio", "sample_max_value"}) {
    if (json.contains(key) && json[key].is_null()) json.erase(key);
  }
}

// The other classes end their rescaled schedule just above zero, so that σ stays finite.
ScheduleOptions with_least_signal(const ScheduleOptions& rescaled) {
  const Schedule schedule(rescaled);
  const int last = schedule.timesteps() - 1;
  ScheduleOptions options = rescaled;
  options.zero_snr = false;
  options.betas.clear();
  for (int t = 0; t < last; ++t) options.betas.push_back(schedule.beta(t));
  // A cosine schedule is below that already, one step earlier.
  options.betas.push_back(std::max(1 - 0x1p-24 / schedule.alpha_bar(last - 1), 0.5));
  return options;
}

}  // namespace

void warn_of_schedule(const Schedule& schedule, const OnNotice& on_notice) {
  if (schedule.reaches_noise()) return;
  on_notice(fmt::format(
      "warning: this schedule does not reach noise (the last alpha_bar is {:.4f}), so samples will "
      "be poor: it needs more timesteps, a larger last beta, or the cosine schedule",
      schedule.alpha_bar(schedule.timesteps() - 1)));
}

SchedulerConfig scheduler_for(const Diffusion& diffusion, SamplerOptions sampling) {
  if (diffusion.schedule.is_flow())
    return {diffusion, SamplerOptions{.kind = SamplerKind::euler, .spacing = Spacing::linspace}};
  if (sampling.kind == SamplerKind::euler) sampling = default_sampling();
  // Only this spacing starts at the last timestep, the one that is pure noise.
  if (diffusion.schedule.options().zero_snr) sampling.spacing = Spacing::trailing;
  return {diffusion, std::move(sampling)};
}

SchedulerConfig read_scheduler_config(const Json& given, const std::string& source,
                                      const OnNotice& on_notice) {
  if (is_flow_scheduler(given)) return read_flow_scheduler(given, source, on_notice);
  bool wants_dpm_solver = false;
  Json json = as_ddpm_scheduler(given, source, wants_dpm_solver);
  erase_nulls(json);
  const std::string name = given.value("_class_name", kSchedulerClasses[0]);
  const bool is_other = !name.starts_with("DDPM") && !name.starts_with("DDIM");
  ConfigReader in(json, source);
  SchedulerConfig config;
  config.sampling = read_sampling_defaults(in);
  if (wants_dpm_solver) config.sampling.kind = SamplerKind::dpm_solver;
  Diffusion& diffusion = config.diffusion;
  const ScheduleOptions schedule = read_schedule_options(in);
  diffusion.prediction = static_cast<Prediction>(in.choice("prediction_type", kPredictionTypes));
  if (!in.flag("predict_epsilon", true)) diffusion.prediction = Prediction::x0;  // its old name
  const size_t variance = in.choice("variance_type", kVarianceTypes);
  diffusion.variance = static_cast<Variance>(variance / 2);
  diffusion.direct_variance = kVarianceTypes[variance] == "learned";
  in.report_unknown_keys(on_notice);
  try {
    diffusion.schedule =
        Schedule(is_other && schedule.zero_snr ? with_least_signal(schedule) : schedule);
    diffusion.check();
  } catch (const Error& error) {
    fail("{}: {}", source, error.what());
  }
  if (is_other && on_notice) {
    on_notice(
        fmt::format("{} is not built in: its noise schedule is kept, and the default sampler is {}",
                    name, kSamplers.of(config.sampling.kind)));
  }
  return config;
}

Json scheduler_config_json(const SchedulerConfig& config) {
  const auto& [diffusion, sampling] = config;
  if (diffusion.schedule.is_flow()) return flow_scheduler_json(diffusion.schedule);
  const ScheduleOptions& schedule = diffusion.schedule.options();
  const auto name = [](const std::vector<std::string>& names, auto value) {
    return names.at(static_cast<size_t>(value));
  };
  Json json;
  // diffusers' DDIMScheduler has no sigmoid schedule, and cannot split off a learned variance.
  const bool is_ddim = sampling.kind != SamplerKind::ddpm &&
                       diffusion.variance != Variance::learned &&
                       (schedule.kind != BetaSchedule::sigmoid || !schedule.betas.empty());
  json["_class_name"] = kSchedulerClasses[is_ddim ? 1 : 0];
  json["num_train_timesteps"] = schedule.timesteps;
  json["beta_schedule"] = name(kBetaSchedules, schedule.kind);
  json["beta_start"] = schedule.beta_start;
  json["beta_end"] = schedule.beta_end;
  json["trained_betas"] = schedule.betas.empty() ? Json() : Json(schedule.betas);
  json["rescale_betas_zero_snr"] = schedule.zero_snr;
  json["prediction_type"] = name(kPredictionTypes, diffusion.prediction);
  json["variance_type"] = name(kVarianceTypes, 2 * static_cast<int>(diffusion.variance) +
                                                   (diffusion.direct_variance ? 1 : 0));
  json["timestep_spacing"] = name(kTimestepSpacings, sampling.spacing);
  json["steps_offset"] = sampling.steps_offset;
  if (is_ddim && !sampling.end_at_image) json["set_alpha_to_one"] = false;
  json["clip_sample"] = sampling.clip != Clip::none;
  json["clip_sample_range"] = sampling.clip_range;
  json["thresholding"] = sampling.threshold_ratio > 0;
  if (sampling.threshold_ratio > 0) json["dynamic_thresholding_ratio"] = sampling.threshold_ratio;
  json["sample_max_value"] = sampling.threshold_most;
  return json;
}

}  // namespace ddpm
