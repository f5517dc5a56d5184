// What a run stores besides its weights, and the checks of what its caller gives.
#pragma once

#include "models/training/run_folder.h"
#include "models/training/settings.h"

namespace ddpm {

struct RunContents {
  Settings settings;
  // What the options go back to, if those that a resume changed make the run diverge.
  std::optional<Settings> sound_settings;
  ModelSpec spec;
  // Less the test images that were trained on.
  Data data;
  // False where the weights may have been trained on the test images all the same.
  bool is_test_held_out = true;
};

// Refuses images and labels that a model cannot be trained on.
void check_training_data(const Data& data, bool takes_labels);

// Refuses to resume a checkpoint with other data, another model, or other options that define it.
RunContents contents_of_run(const Model& model, const Data& data, const TrainerOptions& options,
                            const OpenRun& run, const Job& job);

}  // namespace ddpm
