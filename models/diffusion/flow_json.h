// A flow model as the config of diffusers' FlowMatchEulerDiscreteScheduler.
#pragma once

#include "models/diffusion/scheduler_json.h"

namespace ddpm {

bool is_flow_scheduler(const Json& json);
SchedulerConfig read_flow_scheduler(const Json& json, const std::string& source,
                                    const OnNotice& on_notice);
Json flow_scheduler_json(const Schedule& schedule);

}  // namespace ddpm
