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

// Which images a score is of.
struct ScoredPart {
  std::string split;
  int64_t split_count = 0;  // of which --count may take fewer
  // Of those taken. Absent where none is known to be, but the model's record has gaps.
  std::optional<int64_t> trained_on = std::nullopt;
};

struct Evaluation {
  Metric metric;
  Variance variance;
  int64_t count;
  Score score;
  ScoredPart part;
  Precision precision;
};

// The loss, or the bound.
Evaluation evaluate(const EvalRequest& request, PipelineFolder& folder, const Job& job);

}  // namespace ddpm
