#include "models/diffusion/flow_json.h"

namespace ddpm {
namespace {

constexpr const char* kFlowEuler = "FlowMatchEulerDiscreteScheduler";
constexpr const char* kFlowHeun = "FlowMatchHeunDiscreteScheduler";

}  // namespace

bool is_flow_scheduler(const Json& json) {
  const auto name = json.find("_class_name");
  return name != json.end() && (*name == kFlowEuler || *name == kFlowHeun);
}

SchedulerConfig read_flow_scheduler(const Json& json, const std::string& source,
                                    const OnNotice& on_notice) {
  ConfigReader in(json, source);
  ScheduleOptions options;
  options.timesteps = in.integer("num_train_timesteps", 1000, 2, Schedule::kMostTimesteps);
  options.flow_shift = in.number("shift", 1, Schedule::kLeastShift, Schedule::kMostShift);
  for (const char* key : {"use_dynamic_shifting", "invert_sigmas", "stochastic_sampling",
                          "use_karras_sigmas", "use_exponential_sigmas", "use_beta_sigmas"}) {
    if (in.flag(key, false)) in.refuse(key, true, "false");
  }
  if (const Json* end = in.find("shift_terminal"); end && !end->is_null() && *end != 0) {
    in.refuse("shift_terminal", *end, "null");
  }
  // Only dynamic shifting reads these.
  for (const char* key :
       {"base_shift", "max_shift", "base_image_seq_len", "max_image_seq_len", "time_shift_type"}) {
    in.find(key);
  }
  in.report_unknown_keys(on_notice);
  if (json.at("_class_name") == kFlowHeun && on_notice) {
    on_notice(std::string(kFlowHeun) +
              " is not built in: its times are kept, and the sampler is euler");
  }
  return scheduler_for({Schedule(options), Prediction::flow});
}

Json flow_scheduler_json(const Schedule& schedule) {
  return {{"_class_name", kFlowEuler},
          {"num_train_timesteps", schedule.timesteps()},
          {"shift", *schedule.options().flow_shift}};
}

}  // namespace ddpm
