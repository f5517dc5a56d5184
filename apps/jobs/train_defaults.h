// From what a user asked for to the model and the options of a new run.
#pragma once

#include "apps/jobs/train_options.h"
#include "models/presets.h"

namespace ddpm {

// Writes paths and sizes in one way, so that two commands can be compared.
TrainOptions normalised(TrainOptions options);

// Fills in every default that needs no data, and returns the model. Refuses what cannot go
// together.
Preset resolve_options(TrainOptions& options, const Job& job);

// What images must be brought to: a fine-tuned model's shape, or a config's; zeros for a preset.
ImageShape shape_wanted_by(const TrainOptions& options, const ModelSpec& spec);

// The rest: size, channels and classes.
void resolve_for_data(TrainOptions& options, ModelSpec& spec, const Dataset& images,
                      bool fine_tuning);

// Of resolved options, with what a resume has changed. Refuses what cannot go together.
TrainerOptions trainer_options(const TrainOptions& options);

}  // namespace ddpm
