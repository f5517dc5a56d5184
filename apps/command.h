// What the subcommands share. Each adds its flags, and returns what to do once they are parsed.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "apps/common/data_flags.h"
#include "apps/common/device_flags.h"
#include "apps/jobs/evaluate.h"
#include "apps/jobs/sample.h"
#include "apps/jobs/train.h"

namespace ddpm::app {

struct Outcome {
  Json json = Json::object();  // what --json prints
  std::string text;            // otherwise, for stdout; it may be empty
  int status = 0;
};

using Action = std::function<Outcome(const Job&)>;

Action define_train(CLI::App& command);
Action define_sample(CLI::App& command);
Action define_eval(CLI::App& command);
Action define_data(CLI::App& command);
Action define_bench(CLI::App& command);
Action define_check(CLI::App& command);

// For the Python package, which reads its keywords with the same flags, but calls the jobs itself.
void add_train_flags(CLI::App& command, TrainOptions& flags);
void add_sample_flags(CLI::App& command, SampleRequest& r);
void add_eval_flags(CLI::App& command, EvalRequest& r);
// `opened` stands for the request's model, unless it is null.
Outcome run_evaluation(const EvalRequest& request, PipelineFolder* opened, const Job& job);
Outcome run_training(const TrainOptions& flags, const Job& job, const TrainWatcher& watcher);
Json summary_json(const TrainingSummary& run);

// The flag of a member that the library names in a message: an OptionSpelling.
std::string flag_for(std::string_view member, std::string_view value);

// An empty value is what a script's unset variable gives, and CLI11 would take it for none.
void refuse_empty_values(CLI::App& command);

// CLI11 alone would read 010 as eight, and wrap or saturate what does not fit.
CLI::Validator whole_number(int64_t least, int64_t most);

constexpr const char* kModelHelp =
    "A model's folder, a run's, a checkpoint, or OWNER/NAME on the Hugging Face hub";

// So that a flag is described once, in the list of training options.
std::string help_of(std::string_view name);

void add_sampler_flags(CLI::App& command, SampleRequest& r);
void add_every_row_flag(CLI::App& command, std::optional<bool>& flag);
void add_variant_flag(CLI::App& command, DeviceFlags& flags);
void add_device_flags(CLI::App& command, DeviceFlags& flags, uint64_t& seed);
void add_data_flags(CLI::App& command, DataFlags& flags);

}  // namespace ddpm::app
