// A diffusion and its sampling defaults as diffusers' scheduler_config.json.
#pragma once

#include "engine/io/config_reader.h"
#include "models/diffusion/sampler.h"

namespace ddpm {

inline SamplerOptions default_sampling() { return {.clip = Clip::rederive}; }

struct SchedulerConfig {
  Diffusion diffusion;
  SamplerOptions sampling = default_sampling();
};

// Warns of a schedule that leaves some of the image in x_T.
void warn_of_schedule(const Schedule& schedule, const OnNotice& on_notice);

// With a sampler and a spacing that suit it.
SchedulerConfig scheduler_for(const Diffusion& diffusion,
                              SamplerOptions sampling = default_sampling());

SchedulerConfig read_scheduler_config(const Json& given, const std::string& source,
                                      const OnNotice& on_notice);
Json scheduler_config_json(const SchedulerConfig& config);

}  // namespace ddpm
