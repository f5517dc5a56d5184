// Reading back the options that a run stored, wherever its folder and its data are now.
#pragma once

#include "models/checkpoint/run_paths.h"
#include "models/training/settings.h"

namespace ddpm {

// With the defaults of the release that wrote them, and the data's path as it is now.
Settings stored_settings(const CheckpointFile& checkpoint, const RunPaths& paths);
// Likewise, of a run that has no checkpoint yet, with the changes that `given` asks for.
Settings restarted_settings(const Settings& given, const RunPaths& paths);

// The options last given to the run of this checkpoint, and then the changes that `given` asks for.
// Refuses a checkpoint of another run.
Settings resumed_settings(Settings given, const CheckpointFile& checkpoint, const RunPaths& paths);

}  // namespace ddpm
