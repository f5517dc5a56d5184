// How the samples are drawn that are compared with data.
#pragma once

#include "models/quality/evaluate.h"
#include "models/sampling/sample_plan.h"

namespace ddpm {

// Unless a sampler is named, it is the one that training scores with. Labels come in the shares of
// the real images. If the model has conditions, sample i gets all those of image i.
SamplePlan plan_to_compare(const EvalRequest& request, ModelSpec spec, const Dataset& real,
                           const Job& job);

}  // namespace ddpm
