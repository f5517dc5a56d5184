// diffusers' schedulers besides DDPM's and DDIM's. Their samplers are not here, but those on the
// list serve models that were trained with DDPM's process.
#pragma once

#include "engine/io/config_reader.h"

namespace ddpm {

// The config of a DDPMScheduler or DDIMScheduler with the same training process, or `json` itself
// if it is one. `wants_dpm_solver` says that DPM-Solver++ is nearest to the sampler that it names.
Json as_ddpm_scheduler(const Json& json, const std::string& source, bool& wants_dpm_solver);

}  // namespace ddpm
