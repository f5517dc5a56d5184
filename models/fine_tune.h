// Starting a run from a model that has been trained.
#pragma once

#include "models/model.h"
#include "models/pipeline_folder.h"

namespace ddpm {

// Gives `model` the weights in `folder`. Its classes may differ from those of `before`, which is
// the folder's spec: each keeps the row of its name, and a notice lists the new ones. A model
// without labels starts as the folder's does when it is given none.
void take_trained_weights(const Model& model, PipelineFolder& folder, const ModelSpec& before,
                          uint64_t seed, const OnNotice& on_notice);

}  // namespace ddpm
