// Scoring a model folder on data.
#pragma once

#include "apps/common/data_flags.h"
#include "apps/common/device_flags.h"
#include "models/diffusion/likelihood.h"

namespace ddpm {

struct EvalRequest {
  std::string model, metric = "loss", pick = "first";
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

Evaluation evaluate(const EvalRequest& request, const Job& job);

}  // namespace ddpm
