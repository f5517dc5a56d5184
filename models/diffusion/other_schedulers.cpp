#include "models/diffusion/other_schedulers.h"

#include <cmath>
#include <map>

namespace ddpm {
namespace {

enum class Nearest { ddpm, ddim, dpm_solver };

struct OtherScheduler {
  Nearest sampler;
  bool rescales_to_zero_snr = false, has_thresholding = false, has_latent_betas = false;
  const char* spacing = "linspace";
};

const std::map<std::string, OtherScheduler>& other_schedulers() {
  using enum Nearest;
  static const std::map<std::string, OtherScheduler> all = {
      {"DPMSolverMultistep", {dpm_solver, true, true}},
      {"UniPCMultistep", {dpm_solver, true, true}},
      {"EulerDiscrete", {ddim, true}},
      {"EulerAncestralDiscrete", {ddpm, true}},
      {"DPMSolverSinglestep", {dpm_solver, false, true}},
      {"DEISMultistep", {dpm_solver, false, true}},
      {"SASolver", {ddpm, false, true}},
      {"PNDM", {.sampler = ddim, .spacing = "leading"}},
      {"LMSDiscrete", {ddim}},
      {"HeunDiscrete", {.sampler = ddim, .has_latent_betas = true}},
      {"KDPM2Discrete", {.sampler = ddim, .has_latent_betas = true}},
      {"KDPM2AncestralDiscrete", {.sampler = ddpm, .has_latent_betas = true}},
      {"DPMSolverSDE", {.sampler = ddpm, .has_latent_betas = true}}};
  return all;
}

void refuse_other_processes(ConfigReader& in) {
  if (in.flag("use_flow_sigmas", false)) {
    in.refuse("use_flow_sigmas", true,
              "false. A flow model opens with a FlowMatchEulerDiscreteScheduler");
  }
  in.choice("timestep_type", {"discrete"});
}

// They steer only the sampler that is not here.
void erase_solver_keys(Json& json) {
  for (const char* key : {"solver_order",
                          "solver_type",
                          "solver_p",
                          "algorithm_type",
                          "lower_order_final",
                          "euler_at_final",
                          "use_karras_sigmas",
                          "use_exponential_sigmas",
                          "use_beta_sigmas",
                          "use_lu_lambdas",
                          "use_flow_sigmas",
                          "flow_shift",
                          "final_sigmas_type",
                          "lambda_min_clipped",
                          "predict_x0",
                          "disable_corrector",
                          "interpolation_type",
                          "sigma_min",
                          "sigma_max",
                          "timestep_type",
                          "skip_prk_steps",
                          "set_alpha_to_one",
                          "predictor_order",
                          "corrector_order",
                          "tau_func",
                          "noise_sampler_seed",
                          "use_dynamic_shifting",
                          "time_shift_type"}) {
    json.erase(key);
  }
}

}  // namespace

Json as_ddpm_scheduler(const Json& json, const std::string& source, bool& wants_dpm_solver) {
  ConfigReader in(json, source);
  const std::string name = in.text("_class_name", "DDPMScheduler");
  Json config = json;
  if (name == "DDPMScheduler" || name == "DDIMScheduler") return config;
  if (name == "DDPMParallelScheduler" || name == "DDIMParallelScheduler") {
    config["_class_name"] = name.substr(0, 4) + "Scheduler";
    return config;
  }
  const auto other = other_schedulers().find(name.substr(0, name.rfind("Scheduler")));
  if (other == other_schedulers().end() || !name.ends_with("Scheduler")) {
    in.refuse(
        "_class_name", name,
        "a scheduler for models that were trained with DDPM's process, such as DDPMScheduler, "
        "DDIMScheduler, DPMSolverMultistepScheduler or EulerDiscreteScheduler");
  }
  const OtherScheduler& kind = other->second;
  const bool is_heun = other->first == "HeunDiscrete";
  refuse_other_processes(in);
  erase_solver_keys(config);
  config["_class_name"] = kind.sampler == Nearest::ddpm ? "DDPMScheduler" : "DDIMScheduler";
  wants_dpm_solver = kind.sampler == Nearest::dpm_solver;
  // A file that was converted from another class keeps keys that this one ignores.
  config["clip_sample"] = is_heun && in.flag("clip_sample", false);
  if (!kind.has_thresholding) config["thresholding"] = false;
  if (!kind.rescales_to_zero_snr) config["rescale_betas_zero_snr"] = false;
  config.emplace("timestep_spacing", kind.spacing);
  if (kind.has_latent_betas) {
    config.emplace("beta_start", 0.00085);
    config.emplace("beta_end", 0.012);
  }
  const Json schedule = config.value("beta_schedule", Json());
  if (is_heun && schedule == "cosine") config["beta_schedule"] = "squaredcos_cap_v2";
  if (is_heun && schedule == "exp") {  // ᾱ = e^(−12u), so every beta is the same
    const int timesteps = in.integer("num_train_timesteps", 1000, 2, INT32_MAX);
    config["beta_schedule"] = "linear";
    config["beta_start"] = config["beta_end"] = std::min(-std::expm1(-12.0 / timesteps), 0.999);
  }
  return config;
}

}  // namespace ddpm
