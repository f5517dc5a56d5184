// What a request to sample comes to, once the folder's defaults and the input files are read.
#pragma once

#include "apps/jobs/sample.h"
#include "engine/io/images.h"
#include "models/model_spec.h"

namespace ddpm {

struct SamplePlan {
  SamplerOptions options;
  ImageShape shape;
  int64_t count;
  int label;  // unless each is taken in turn
  int grid_columns = 0;
  std::vector<float> given_noise;  // `count` starting points, or none
  std::vector<float> ends;         // the two images to interpolate between, or none
};

// Refuses flags that cannot go together.
SamplePlan plan_sampling(const SampleRequest& request, const ModelSpec& spec);

}  // namespace ddpm
