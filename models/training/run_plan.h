// What the plan of a run's programs tells, before any of them is allocated.
#pragma once

#include "models/quality/dinov2_folder.h"
#include "models/training/trainer.h"

namespace ddpm {

// Refuses a batch that will not fit, and returns whether the data must be streamed. `features` are
// those of the distance, if the options ask for one.
bool fit_in_memory(const Model& model, const Data& data, const TrainerOptions& options,
                   const std::optional<Dinov2Folder>& features, const Job& job);

// Refuses a request for a variant that no launch of the run can take.
void check_variants_of_run(const Model& model, const Data& data, const TrainerOptions& options,
                           const Job& job);

}  // namespace ddpm
