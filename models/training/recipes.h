// The defaults that a recipe gives to the options of a new run, and the diffusion that they choose.
#pragma once

#include "models/model_source.h"
#include "models/training/settings.h"

namespace ddpm {

// `given` over its recipe, as the model's preset has that. A model that has been trained keeps its
// schedule and prediction.
Settings with_recipe(const Settings& given, const ModelSource& model);

// Changes the diffusion as the settings say, and fills in those that they leave to it.
void resolve_diffusion(Settings& settings, SchedulerConfig& scheduler);

}  // namespace ddpm
