// --recipe, and the flags of its parts: the optimiser, the rate's decay and the weighting of t.
#pragma once

#include "apps/jobs/train_options.h"
#include "models/presets.h"

namespace ddpm {

// Makes the recipe's settings the preset's, and fills in the optimiser's options. A model that has
// been trained keeps its schedule and prediction.
void take_recipe(TrainOptions& options, Preset& preset);

// Fills in how t is drawn and weighted, once the loss is known.
ObjectiveOptions resolve_weighting(TrainOptions& options);

// Refuses a flag whose part is not in use.
void set_recipe_parts(TrainOptions options, TrainerOptions& trainer);

}  // namespace ddpm
