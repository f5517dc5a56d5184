// The tables that the forward and loss kernels read, with a row for each t.
#pragma once

#include <functional>

#include "kernels/diffusion/bound_term.h"
#include "models/diffusion/objective.h"

namespace ddpm {

Tensor forward_table(const Diffusion& diffusion);
Tensor weight_table(const Diffusion& diffusion, const std::function<double(int)>& weight_at);
Tensor bound_table(const Diffusion& diffusion, Variance variance, float square_weight);

// For each t, the chance that it or a lower one is drawn, times 2³².
Tensor chance_table(const Diffusion& diffusion, LogNormal log_sigma);
// For each t, what a flow's network is told. Absent for any other diffusion.
Tensor flow_time_table(const Diffusion& diffusion);
// times[t], or t itself if there are no `times`.
Tensor time_for_network(const Tensor& times, const Tensor& t);

kernels::VarianceOutput variance_output(const Diffusion& diffusion, Variance variance);

}  // namespace ddpm
