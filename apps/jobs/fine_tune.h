// Starting a run from a model that has been trained.
#pragma once

#include "apps/common/job.h"
#include "models/model.h"
#include "models/pipeline_folder.h"

namespace ddpm {

// Gives `model` the weights in `folder`. Its classes may differ from those of `before`, which is
// the folder's spec: each keeps the row of its name, and a notice lists the new ones.
void take_trained_weights(const Model& model, PipelineFolder& folder, const ModelSpec& before,
                          const Job& job);

}  // namespace ddpm
