// `ddpm eval`, as the Python package calls it.
#pragma once

#include "apps/opened_model.h"
#include "models/quality/evaluate.h"

namespace ddpm::app {

struct EvalFlags {
  ModelFlags model;
  DeviceRequest device;
  DataSource data, samples;
  EvalRequest request;
  std::optional<std::string> metric;
  std::optional<std::string> features, per_step, out;
};

void add_eval_flags(CLI::App& command, EvalFlags& flags);
// `opened` stands for --model, unless it is null.
Outcome run_evaluation(const EvalFlags& flags, OpenedModel* opened, const Job& job);

}  // namespace ddpm::app
