// What the subcommands share. Each adds its flags, and returns what to do once they are parsed.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "engine/io/json.h"
#include "kernels/core/option_name.h"
#include "models/data/data_source.h"
#include "models/diffusion/names.h"
#include "models/job/device_request.h"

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
Action define_try(CLI::App& command);

// The flag of a member that the library names in a message: an OptionSpelling.
std::string flag_for(std::string_view member, std::string_view value);

// An empty value is what a script's unset variable gives, and CLI11 would take it for none.
void refuse_empty_values(CLI::App& command);

// CLI11 alone would read 010 as eight, and wrap or saturate what does not fit.
CLI::Validator whole_number(int64_t least, int64_t most);

// So that a flag is described once, in the table of training options.
std::string help_of(std::string_view key);

// A flag whose value is one of these words.
template <class Enum, size_t kCount>
void add_choice(CLI::App& command, const std::string& flag, std::optional<Enum>& value,
                const Names<Enum, kCount>& names, const std::string& help) {
  command.add_option_function<std::string>(
      flag, [&value, &names, flag](const std::string& word) { value = names.parse(word, flag); },
      help);
}

void add_size_flag(CLI::App& command, std::optional<ImageShape>& size);
void add_every_row_flag(CLI::App& command, std::optional<bool>& flag);
void add_variant_flag(CLI::App& command, std::map<std::string, std::string>& variants);
void add_device_flags(CLI::App& command, DeviceRequest& device, uint64_t& seed);
void add_condition_flags(CLI::App& command, ConditionSource& condition);
void add_data_flags(CLI::App& command, DataSource& data);

}  // namespace ddpm::app
