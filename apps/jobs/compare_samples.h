// `eval --metric fd`: a model's samples, or any tool's, against data in DINOv2's features.
#pragma once

#include "apps/jobs/evaluate.h"
#include "models/quality/distances.h"

namespace ddpm {

struct Comparison {
  // Only rank 0 gets these.
  double frechet = 0, kernel = 0;
  PrecisionAndRecall coverage = PrecisionAndRecall();

  int64_t count = 0, data_count = 0;
  ScoredPart part = ScoredPart();
  std::string features;
  Precision precision = Precision::fp32;
  std::string sampling;  // as flags; empty for given samples
};

// `model` is null for given samples.
Comparison compare_samples(const EvalRequest& request, PipelineFolder* model, const Job& job);

}  // namespace ddpm
