// Reading and writing diffusers' pipeline folders.
#pragma once

#include <span>
#include <vector>

#include "engine/io/state_dict.h"
#include "models/model_spec.h"

namespace ddpm {

// `folder` is a pipeline folder, flat or nested, or a training run that holds one as model/.
ModelSpec read_pipeline_spec(const Path& folder, const OnNotice& on_notice);

// Every name and shape is checked before anything is allocated.
void assign_pipeline_weights(const Path& folder, Parameters& parameters);

// Each file is replaced atomically, and the index comes last. Within a run only the weights ever
// change, so a reader always gets one whole model.
void write_pipeline(const Path& folder, const ModelSpec& spec, const Layout& layout,
                    std::span<const float> weights);

}  // namespace ddpm
