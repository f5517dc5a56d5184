// Values of the training options, by their keys. They come in layers, each of which overrides those
// before it: the defaults, the recipe, a file, and the flags.
#pragma once

#include <optional>

#include "models/training/option_table.h"

namespace ddpm {

// A JSON object. What it lacks has not been said.
using Settings = Json;

template <class T>
std::optional<T> setting(const Settings& settings, const char* key) {
  return settings.contains(key) ? std::optional(settings[key].get<T>()) : std::nullopt;
}

// From TOML. Keys may be in any case, with dashes or underscores. An unknown key is refused.
Settings parse_settings(std::string_view toml, const std::string& source);
Settings read_settings(const Path& path);
// Those that a run stores, as TOML.
std::string settings_toml(const Settings& settings);

// Refuses a value that is out of its range, or is not one of its words.
void check_values(const Settings& settings);
// Refuses an option for which the others leave no use.
void check_conditions(const Settings& settings);

// `over`, with the rest from `under`, less what `over` leaves no use for: a cosine schedule drops
// the betas of a linear one.
Settings overlay(Settings over, const Settings& under);
// `given`, with those of the `defaults` that have a use beside it.
Settings with_defaults(const Settings& given, Settings defaults);

// Both check what they are given.
Settings settings_of(const TrainerOptions& options);
TrainerOptions trainer_options(const Settings& settings);

// `stored`, with every option of `later` that a resume may change.
Settings with_changes(Settings later, const Settings& stored);
// Refuses changes to the options that define a run, naming them all.
void check_resume(const Settings& now, const Settings& stored);

}  // namespace ddpm
