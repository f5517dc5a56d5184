#include "models/diffusion/timestep_tables.h"

#include <cmath>

#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/diffusion/noise_add.h"

namespace ddpm {
namespace {

template <class RowAt>
Tensor table_by_timestep(const Diffusion& diffusion, RowAt row_at) {
  std::vector<decltype(row_at(0))> rows(diffusion.schedule.timesteps());
  for (int t = 0; t < std::ssize(rows); ++t) rows[t] = row_at(t);
  return upload_records(rows);
}

}  // namespace

Tensor forward_table(const Diffusion& diffusion) {
  return table_by_timestep(diffusion, [&](int t) {
    const auto [signal, noise] = diffusion.schedule.forward(t);
    const PredictionForm form = diffusion.form(t);
    return kernels::ForwardRow{static_cast<float>(signal), static_cast<float>(noise),
                               static_cast<float>(form.per_x0), static_cast<float>(form.per_noise)};
  });
}

Tensor weight_table(const Diffusion& diffusion, const std::function<double(int)>& weight_at) {
  return table_by_timestep(diffusion, [&](int t) { return static_cast<float>(weight_at(t)); });
}

Tensor bound_table(const Diffusion& diffusion, Variance variance, float square_weight) {
  return table_by_timestep(diffusion, [&](int t) {
    kernels::BoundRow row{};
    row.x0_per_output = diffusion.form(t).x0_per_m;
    row.mean_per_x0 = diffusion.schedule.posterior(t).per_x0;
    row.log_posterior_variance = std::log(diffusion.bound_variance(t, Variance::small));
    row.log_low = std::log(diffusion.bound_variance(t, variance));
    row.log_high = std::log(diffusion.schedule.beta(t));
    row.square_weight = square_weight;
    return row;
  });
}

// Each t gets the values of ln σ that are nearest to its own. Pure noise, whose own is infinite,
// gets those from half a step past the t before.
Tensor chance_table(const Diffusion& diffusion, LogNormal log_sigma) {
  const Schedule& schedule = diffusion.schedule;
  const auto at = [&](int t) { return -std::log(schedule.signal_to_noise(t)) / 2; };
  return table_by_timestep(diffusion, [&](int t) -> uint32_t {
    if (t + 1 == schedule.timesteps()) return UINT32_MAX;
    const double gap = std::isfinite(at(t + 1)) ? at(t + 1) - at(t) : t > 0 ? at(t) - at(t - 1) : 0;
    const double z = (at(t) + gap / 2 - log_sigma.mean) / log_sigma.deviation;
    return static_cast<uint32_t>(UINT32_MAX * std::erfc(-z / std::sqrt(2.0)) / 2);
  });
}

Tensor flow_time_table(const Diffusion& diffusion) {
  const Schedule& schedule = diffusion.schedule;
  if (!schedule.is_flow()) return {};
  std::vector<float> times(schedule.timesteps());
  for (int t = 0; t < schedule.timesteps(); ++t) {
    times[t] = static_cast<float>(schedule.forward(t).noise * schedule.timesteps());
  }
  return Tensor::from(times, {schedule.timesteps()});
}

Tensor time_for_network(const Tensor& times, const Tensor& t) {
  return times ? embedding(times.reshape({-1, 1}), t).reshape({-1}) : t;
}

kernels::VarianceOutput variance_output(const Diffusion& diffusion, Variance variance) {
  if (variance != Variance::learned) return kernels::VarianceOutput::none;
  DDPM_REQUIRE(diffusion.variance == Variance::learned,
               "this model has not learned a variance: use the small or the large one");
  return diffusion.direct_variance ? kernels::VarianceOutput::direct
                                   : kernels::VarianceOutput::range;
}

}  // namespace ddpm
