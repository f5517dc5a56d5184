// `eval --metric fd`: a model's samples, or any tool's, against data in DINOv2's features.
#pragma once

#include "apps/jobs/evaluate.h"

namespace ddpm {

// Only rank 0 gets the first four.
struct Comparison {
  double frechet = 0, kernel = 0, precision = 0, recall = 0;
  int64_t count = 0, data_count = 0;
  std::string features, split;
  std::string sampling;  // as flags; empty for given samples
};

Comparison compare_samples(const EvalRequest& request, const Job& job);

}  // namespace ddpm
