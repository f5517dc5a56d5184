#include "models/diffusion/reverse_table.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

// x ← from_x0·x̂0 + from_noise·ε̂ + from_x·x + from_previous·(the last step's x̂0) + sigma·z
struct Update {
  double from_x0 = 0, from_noise = 0, from_x = 0, from_previous = 0, sigma = 0;
};

// Ho et al., eq. 7: the posterior, with x̂0 in the place of x0.
Update ancestral_update(const Schedule& schedule, int t, int next, Variance variance) {
  const Posterior posterior = schedule.posterior(t, next);
  return {.from_x0 = posterior.per_x0,
          .from_x = posterior.per_x_t,
          .sigma =
              std::sqrt(variance == Variance::large ? schedule.beta(t, next) : posterior.variance)};
}

// Song et al., eq. 12 and 16.
Update ddim_update(const Schedule& schedule, int t, int next, double eta) {
  const double variance = eta > 0 ? eta * eta * schedule.posterior(t, next).variance : 0;
  return {.from_x0 = std::sqrt(schedule.alpha_bar(next)),
          .from_noise = std::sqrt(std::max(1 - schedule.alpha_bar(next) - variance, 0.0)),
          .sigma = std::sqrt(variance)};
}

// Lu et al., Algorithm 2: DDIM, with x̂0 extrapolated from the last two, linearly in log SNR.
// `previous` is −1 for a step of first order.
Update dpm_solver_update(const Schedule& schedule, int previous, int t, int next) {
  const Mixture here = schedule.forward(t), there = schedule.forward(next);
  const double from_x = there.noise / here.noise, from_x0 = there.signal - from_x * here.signal;
  const auto lambda = [&](int at) { return std::log(schedule.signal_to_noise(at)) / 2; };
  const double reach =
      previous < 0 ? 0 : (lambda(next) - lambda(t)) / (lambda(t) - lambda(previous)) / 2;
  return {.from_x0 = from_x0 * (1 + reach), .from_x = from_x, .from_previous = -from_x0 * reach};
}

// The kernel has no ε̂: it is written out in terms of x and either the output or the clipped x̂0.
kernels::ReverseRow row_between(Mixture here, Mixture there, const PredictionForm& form,
                                Update update, Clip clip) {
  kernels::ReverseRow row{};
  if (clip == Clip::rederive) {
    update.from_x += update.from_noise / here.noise;
    update.from_x0 -= update.from_noise * here.signal / here.noise;
  } else {
    update.from_x += update.from_noise * form.noise_per_x;
    row.from_output = update.from_noise * form.noise_per_m;
  }
  row.x0_per_x = form.x0_per_x;
  row.x0_per_output = form.x0_per_m;
  row.from_x0 = update.from_x0;
  row.from_x = update.from_x;
  row.from_previous = update.from_previous;
  row.sigma = update.sigma;
  row.known_signal = there.signal;
  row.known_noise = there.noise;
  return row;
}

kernels::ReverseRow row_of(const Diffusion& diffusion, int t, int next, Update update, Clip clip) {
  const Schedule& schedule = diffusion.schedule;
  kernels::ReverseRow row =
      row_between(schedule.forward(t), schedule.forward(next), diffusion.form(t), update, clip);
  row.t = t;
  if (update.sigma > 0) {
    row.log_low = std::log(schedule.posterior(t, next).variance);
    row.log_high = std::log(schedule.beta(t, next));
  }
  return row;
}

// DDIM's equation is valid in both directions. The network has never seen a clean image, so the
// first step passes the image to the network as x_t of the least noisy timestep.
std::vector<kernels::ReverseRow> inversion_table(const Diffusion& diffusion,
                                                 const std::vector<int>& falling) {
  const int least = falling.back();
  const auto [signal, noise] = diffusion.schedule.forward(least);
  std::vector rows = {
      row_of(diffusion, least, least, {.from_noise = noise, .from_x = signal}, Clip::none)};
  for (size_t i = falling.size() - 1; i > 0; --i) {
    const int t = falling[i], next = falling[i - 1];
    rows.push_back(
        row_of(diffusion, t, next, ddim_update(diffusion.schedule, t, next, 0), Clip::none));
  }
  return rows;
}

void check_sampler_options(const SamplerOptions& o) {
  DDPM_REQUIRE(o.eta >= 0 && o.eta <= 1, "eta must lie in [0, 1], not {}", o.eta);
  DDPM_REQUIRE(o.eta == 0 || o.kind == SamplerKind::ddim, "eta belongs to the ddim sampler");
  DDPM_REQUIRE(!o.variance || o.kind == SamplerKind::ddpm,
               "a choice of variance belongs to the ddpm sampler");
  DDPM_REQUIRE(o.clip_range > 0, "the clipping range must be above 0, not {}", o.clip_range);
  DDPM_REQUIRE(o.threshold_ratio >= 0 && o.threshold_ratio <= 1 && o.threshold_most >= 1,
               "thresholding needs a ratio in [0, 1] and a limit of 1 or more, not {} and {}",
               o.threshold_ratio, o.threshold_most);
  DDPM_REQUIRE(o.threshold_ratio == 0 || o.clip != Clip::none,
               "thresholding is a way of clipping, so it cannot go with clip none");
  DDPM_REQUIRE(std::isfinite(static_cast<float>(o.guidance)), "guidance must be finite");
  DDPM_REQUIRE(o.strength > 0 && o.strength <= 1, "strength must lie in (0, 1], not {}",
               o.strength);
  DDPM_REQUIRE(!o.image.empty() || (o.strength == 1 && o.mask.empty()),
               "a strength or a mask needs an image to start from");
  DDPM_REQUIRE(!o.invert || (o.kind == SamplerKind::ddim && o.eta == 0 && o.clip == Clip::none &&
                             o.image.empty()),
               "only the ddim sampler with eta 0 and no clipping can be run backwards");
  DDPM_REQUIRE(o.resample >= 1, "resample must be 1 or more, not {}", o.resample);
  DDPM_REQUIRE(o.resample > 1 || !o.jump, "a jump needs resample to be 2 or more");
  DDPM_REQUIRE(o.resample == 1 || !o.mask.empty(),
               "resampling belongs to inpainting, so it needs a mask");
  DDPM_REQUIRE(o.resample == 1 || o.kind != SamplerKind::dpm_solver,
               "resampling cannot go with dpm++, whose steps build on those before");
}

long steps_taken(const SamplerOptions& options, int64_t all) {
  return std::max(std::lround(options.strength * static_cast<double>(all)), 1L);
}

// Euler's step x ← x + (σ′ − σ)·v is DDIM's on the straight line: x ← (1 − σ′)·x̂0 + σ′·ε̂.
ReversePath flow_path(const Schedule& schedule, const SamplerOptions& options) {
  const int steps = options.steps.value_or(50);
  DDPM_REQUIRE(steps >= 1 && steps <= Schedule::kMostTimesteps,
               "sampling takes 1 to {} steps, not {}", Schedule::kMostTimesteps, steps);
  DDPM_REQUIRE(options.spacing != Spacing::quadratic, "the euler sampler has no quadratic spacing");
  // diffusers ends at the smallest σ of training, and then shifts that σ a second time.
  const double last =
      options.spacing == Spacing::trailing ? 1.0 / steps : schedule.forward(0).noise;
  const auto sigma = [&](int i) {
    return i == steps ? 0
                      : schedule.flow_sigma(std::lerp(1.0, last, i / std::max(steps - 1.0, 1.0)));
  };
  const auto first = static_cast<int>(steps - steps_taken(options, steps));
  ReversePath path;
  path.start = {1 - sigma(first), sigma(first)};
  for (int i = first; i < steps; ++i) {
    const double now = sigma(i), next = sigma(i + 1);
    path.rows.push_back(row_between({1 - now, now}, {1 - next, next}, {-1, 1, 1, -now, 1, 1 - now},
                                    {.from_x0 = 1 - next, .from_noise = next}, options.clip));
    path.flow_times.push_back(static_cast<float>(now * schedule.timesteps()));
  }
  return path;
}

std::vector<kernels::ReverseRow> chain_rows(const Diffusion& diffusion,
                                            const SamplerOptions& options) {
  const Schedule& schedule = diffusion.schedule;
  const int usual_steps = options.kind == SamplerKind::ddim         ? 50
                          : options.kind == SamplerKind::dpm_solver ? 20
                                                                    : schedule.timesteps();
  const int most_steps =
      schedule.timesteps() - (options.spacing == Spacing::leading ? options.steps_offset : 0);
  std::vector<int> falling = spaced_timesteps(
      schedule.timesteps(), options.steps.value_or(std::min(usual_steps, most_steps)),
      options.spacing, options.steps_offset);
  if (options.invert) return inversion_table(diffusion, falling);
  const long taken = steps_taken(options, std::ssize(falling));
  falling.erase(falling.begin(), falling.end() - taken);

  std::vector<kernels::ReverseRow> rows;
  for (int i = 0; i < taken; ++i) {
    const bool last = i + 1 == taken;
    const int end = options.end_at_image || options.kind != SamplerKind::ddim ? -1 : 0;
    const int t = falling[i], next = last ? end : falling[i + 1];
    Update update;
    if (options.kind == SamplerKind::ddpm) {
      update = ancestral_update(schedule, t, next, options.variance.value_or(diffusion.variance));
    } else if (options.kind == SamplerKind::ddim) {
      update = ddim_update(schedule, t, next, last ? 0 : options.eta);
    } else {
      // Log SNR leaps on the way to t = 0 and to the image, and extrapolating would overshoot.
      update = dpm_solver_update(schedule, i > 0 && next > 0 ? falling[i - 1] : -1, t, next);
    }
    if (last) update.sigma = 0;
    rows.push_back(row_of(diffusion, t, next, update, options.clip));
  }
  return rows;
}

// The noise of `jump` forward steps sums to one Gaussian, so the preceding step adds it at once.
ReversePath resampled(const ReversePath& plain, const SamplerOptions& options) {
  constexpr int64_t kMostRows = 1'000'000;
  const auto steps = static_cast<int>(plain.rows.size());
  const int jump = options.jump.value_or(std::clamp(steps / 5, 1, 10));
  DDPM_REQUIRE(jump >= 1 && jump < steps,
               "a jump of {} must be at least 1, and less than the {} steps", jump, steps);
  DDPM_REQUIRE(int64_t{steps} * options.resample <= kMostRows,
               "{} steps, resampled {} times, are over the limit of {}", steps, options.resample,
               kMostRows);
  ReversePath path;
  path.start = plain.start;
  const auto take = [&](int step) {
    path.rows.push_back(plain.rows[step]);
    if (!plain.flow_times.empty()) path.flow_times.push_back(plain.flow_times[step]);
  };
  for (int step = 0; step < steps; ++step) {
    take(step);
    if (step < jump || (steps - 1 - step) % jump != 0) continue;
    const kernels::ReverseRow &low = plain.rows[step], &high = plain.rows[step - jump];
    const double signal = double{high.known_signal} / low.known_signal;
    const double variance = std::pow(high.known_noise, 2) - std::pow(signal * low.known_noise, 2);
    for (int again = 1; again < options.resample; ++again) {
      path.rows.back().rise_signal = signal;
      path.rows.back().rise_noise = std::sqrt(std::max(variance, 0.0));
      for (int repeated = step - jump + 1; repeated <= step; ++repeated) take(repeated);
    }
  }
  return path;
}

}  // namespace

ReversePath reverse_path(const Diffusion& diffusion, const SamplerOptions& options) {
  diffusion.check();
  const bool is_flow = diffusion.schedule.is_flow();
  DDPM_REQUIRE(is_flow == (options.kind == SamplerKind::euler), "{}",
               is_flow
                   ? "a flow model takes only the euler sampler"
                   : "the euler sampler is for flow models: for this one, the same method is ddim");
  check_sampler_options(options);
  ReversePath path;
  if (is_flow) {
    path = flow_path(diffusion.schedule, options);
  } else {
    path.rows = chain_rows(diffusion, options);
    path.start = diffusion.schedule.forward(path.rows[0].t);
  }
  if (options.resample > 1) path = resampled(path, options);
  if (!options.mask.empty()) {  // kept pixels return as given, even where sampling ends at t = 0
    path.rows.back().known_signal = 1;
    path.rows.back().known_noise = 0;
  }
  return path;
}

SamplerOptions quick_sampling(const Diffusion& diffusion, SamplerOptions options) {
  options.kind = diffusion.schedule.is_flow() ? SamplerKind::euler : SamplerKind::ddim;
  options.spacing = Spacing::trailing;
  options.steps = std::min(20, diffusion.schedule.timesteps());
  return options;
}

}  // namespace ddpm
