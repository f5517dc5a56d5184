// Scoring a model folder on data.
#pragma once

#include "apps/common/data_flags.h"
#include "apps/jobs/sample.h"
#include "models/diffusion/likelihood.h"

namespace ddpm {

struct EvalRequest {
  std::string metric = "loss";
  std::optional<std::string> model, weights, pick, samples, samples_layout, samples_range, features;
  SampleRequest sampling;  // only its choices of a sampler
  DataFlags data;
  DeviceFlags device;
  uint64_t seed = 0;
  std::optional<int64_t> count, batch;
  std::optional<std::string> split, variance, per_step;
  std::optional<bool> every_row_a_class;
};

struct Evaluation {
  Metric metric;
  Variance variance;
  int64_t count;
  Score score;
  std::string split;
};

// The loss, or the bound.
Evaluation evaluate(const EvalRequest& request, const Job& job);

}  // namespace ddpm
