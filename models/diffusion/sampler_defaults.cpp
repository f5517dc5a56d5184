#include "models/diffusion/sampler_defaults.h"

#include <algorithm>

namespace ddpm {
namespace {

// From here on, ancestral sampling is about as good as a deterministic solver.
constexpr int kAncestralSteps = 100;

bool skips_timesteps(const Diffusion& diffusion, const SamplerOptions& o) {
  return !diffusion.schedule.is_flow() && o.steps && *o.steps >= 1 &&
         *o.steps < diffusion.schedule.timesteps();
}

// At the last timestep of a cosine schedule, an error in ε is thousands of times larger in x0.
bool can_start_at_last_timestep(const Diffusion& diffusion, const SamplerOptions& o) {
  const Schedule& schedule = diffusion.schedule;
  return diffusion.prediction != Prediction::eps || o.clip != Clip::none ||
         schedule.alpha_bar(schedule.timesteps() - 1) > 1e-6;
}

}  // namespace

SamplerOptions suited_to_steps(const Diffusion& diffusion, SamplerOptions o, bool has_image) {
  if (o.kind == SamplerKind::ddpm && skips_timesteps(diffusion, o)) {
    // Fresh noise in each step mends what guidance, or a given image, puts out of place.
    if (*o.steps < kAncestralSteps && !has_image && o.guidance == 1) {
      o.kind = SamplerKind::dpm_solver;
      if (can_start_at_last_timestep(diffusion, o)) o = started_in_noise(diffusion, o);
    } else if (diffusion.variance == Variance::large) {
      o.variance = Variance::small;
    }
  }
  return early_start(diffusion, o) ? started_in_noise(diffusion, o) : o;
}

SamplerOptions started_in_noise(const Diffusion& diffusion, SamplerOptions o) {
  constexpr double kLeastAlphaBar = 0.03;
  const Schedule& schedule = diffusion.schedule;
  o.spacing = Spacing::trailing;
  if (o.steps != 1 || diffusion.prediction != Prediction::eps) return o;
  o.spacing = Spacing::leading;
  o.steps_offset = schedule.timesteps() - 1;
  while (o.steps_offset > schedule.timesteps() / 2 &&
         schedule.alpha_bar(o.steps_offset) < kLeastAlphaBar)
    --o.steps_offset;
  return o;
}

std::optional<int> early_start(const Diffusion& diffusion, const SamplerOptions& o) {
  if (!skips_timesteps(diffusion, o)) return std::nullopt;
  const int timesteps = diffusion.schedule.timesteps();
  const int start = spaced_timesteps(timesteps, *o.steps, o.spacing, o.steps_offset).front();
  // diffusers' leading spacing takes whole strides from 0, and never reaches what is left over.
  const bool leaves_many_over =
      o.spacing == Spacing::leading &&
      timesteps % *o.steps > std::max(timesteps / *o.steps, timesteps / 20);
  return start < timesteps / 2 || leaves_many_over ? std::optional(start) : std::nullopt;
}

bool strides_leave_noise(const Diffusion& diffusion, const SamplerOptions& o) {
  return o.kind == SamplerKind::ddpm && skips_timesteps(diffusion, o) &&
         *o.steps < kAncestralSteps && o.variance.value_or(diffusion.variance) == Variance::large;
}

}  // namespace ddpm
