#include "models/training/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/io/text.h"
#include "engine/io/toml.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

using Type = TrainOption::Type;

constexpr const char* kTypeInWords[] = {"true or false",  "a whole number", "a number",
                                        "text in quotes", "text in quotes", "a list of texts"};

template <class Number>
Json number_in(const Json& value) {
  if (!value.is_string()) return nullptr;
  const std::string_view text = trimmed(value.get_ref<const std::string&>());
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? Json(number) : Json();
}

// A whole number may be written 1e5, a size 32, and a number in quotes. Any other type gives null.
Json as_type(const Json& value, Type type) {
  switch (type) {
    case Type::flag:
      return value.is_boolean() ? value : Json();
    case Type::integer:
      if (value.is_number_float()) {
        const double number = value;
        const bool is_whole = std::abs(number) < 0x1p63 && number == std::floor(number);
        return is_whole ? Json(static_cast<int64_t>(number)) : Json();
      }
      return value.is_number() ? value : number_in<uint64_t>(value);
    case Type::number:
      return value.is_number() ? Json(value.get<double>()) : number_in<double>(value);
    case Type::text:
      return value.is_string() ? value : value.is_number_integer() ? Json(to_text(value)) : Json();
    case Type::word:
      if (!value.is_string()) return nullptr;
      return lower_case(std::string(trimmed(value.get_ref<const std::string&>())));
    case Type::list:
      if (value.is_string()) return split_at_commas(value.get<std::string>());
      return value.is_array() && std::ranges::all_of(value, &Json::is_string) ? value : Json();
  }
  return nullptr;
}

bool is_met(const TrainOption::Condition& condition, const Settings& settings) {
  const bool matches = settings.contains(condition.key) &&
                       (condition.values.empty() ||
                        std::ranges::count(condition.values, settings[condition.key]) > 0);
  return matches != condition.excludes;
}

bool has_use(const TrainOption& option, const Settings& settings) {
  return std::ranges::all_of(option.conditions,
                             [&](const auto& condition) { return is_met(condition, settings); });
}

std::string condition_text(const TrainOption::Condition& condition) {
  std::string values;
  for (const Json& value : condition.values)
    values +=
        (values.empty() ? "" : " or ") + (value.is_string() ? value.get<std::string>() : "true");
  return (condition.excludes ? "cannot go with " : "needs ") +
         option_name(find_train_option(condition.key)->name, values);
}

}  // namespace

Settings parse_settings(std::string_view toml, const std::string& source) {
  Settings settings = Settings::object();
  for (const TomlEntry& entry : parse_toml(toml, source)) {
    std::string key = lower_case(std::string(trimmed(entry.key)));
    std::ranges::replace_if(
        key, [](char c) { return c == '_' || c == ' '; }, '-');
    const TrainOption* option = find_train_option(key);
    DDPM_REQUIRE(option, "{}, line {}: \"{}\" is not an option of training", source, entry.line,
                 excerpt(entry.key));
    DDPM_REQUIRE(!settings.contains(key), "{} gives {} twice", source, key);
    settings[key] = as_type(entry.value, option->type);
    DDPM_REQUIRE(!settings[key].is_null(), "{}, line {}: {} must be {}", source, entry.line, key,
                 kTypeInWords[static_cast<int>(option->type)]);
  }
  return settings;
}

Settings read_settings(const Path& path) {
  return parse_settings(read_toml_text(path), path.string());
}

std::string settings_toml(const Settings& settings) {
  std::string text;
  for (const TrainOption& option : train_options()) {
    if (settings.contains(option.key) && option.on_resume != OnResume::not_stored)
      text += fmt::format("{} = {}\n", option.key, toml_value(settings[option.key]));
  }
  return text;
}

void check_values(const Settings& settings) {
  for (const TrainOption& option : train_options()) {
    if (!settings.contains(option.key)) continue;
    const Json& value = settings[option.key];
    DDPM_REQUIRE(!value.is_number() ||
                     (value.get<double>() >= option.least && value.get<double>() <= option.most),
                 "{} is {}, but must be from {} to {}", option_name(option.name), toml_value(value),
                 option.least, option.most);
    DDPM_REQUIRE(
        option.words.empty() || std::ranges::count(option.words, value.get<std::string>()) > 0,
        "{} is {}, which is not supported: use {}", option_name(option.name), toml_value(value),
        fmt::join(option.words, "|"));
  }
}

void check_conditions(const Settings& settings) {
  for (const TrainOption& option : train_options()) {
    if (settings.value(option.key, Json(false)) == false) continue;
    for (const TrainOption::Condition& condition : option.conditions) {
      DDPM_REQUIRE(is_met(condition, settings), "{} {}", option_name(option.name),
                   condition_text(condition));
    }
  }
}

Settings overlay(Settings over, const Settings& under) {
  const auto is_ruled_out = [said = over](const TrainOption::Condition& condition) {
    return said.contains(condition.key) && !is_met(condition, said);
  };
  for (const TrainOption& option : train_options()) {
    if (under.contains(option.key) && std::ranges::none_of(option.conditions, is_ruled_out))
      over.emplace(option.key, under[option.key]);
  }
  return over;
}

Settings with_defaults(const Settings& given, Settings defaults) {
  defaults.update(given);
  for (const TrainOption& option : train_options()) {
    if (!given.contains(option.key) && !has_use(option, defaults)) defaults.erase(option.key);
  }
  return defaults;
}

Settings settings_of(const TrainerOptions& options) {
  Settings all = Settings::object();
  for (const TrainOption& option : train_options()) {
    if (const Json value = option.read ? option.read(options) : Json(); !value.is_null())
      all[option.key] = value;
  }
  Settings used = with_defaults(Settings::object(), all);
  check_values(used);
  return used;
}

TrainerOptions trainer_options(const Settings& settings) {
  check_values(settings);
  check_conditions(settings);
  TrainerOptions options;
  for (const TrainOption& option : train_options()) {
    if (option.write && settings.contains(option.key)) option.write(settings[option.key], options);
  }
  return options;
}

Settings with_changes(Settings later, const Settings& stored) {
  for (const TrainOption& option : train_options()) {
    if (option.on_resume == OnResume::fixed) later.erase(option.key);
  }
  return overlay(later, stored);
}

void check_resume(const Settings& now, const Settings& stored) {
  std::vector<std::string> changes, names;
  for (const TrainOption& option : train_options()) {
    if (option.on_resume != OnResume::fixed || !now.contains(option.key)) continue;
    const std::string value = toml_value(now[option.key]);
    const std::string before =
        stored.contains(option.key) ? toml_value(stored[option.key]) : "not set";
    if (value == before) continue;
    changes.push_back(fmt::format("{} from {} to {}", option.key, before, value));
    names.push_back(option_name(option.name));
  }
  DDPM_REQUIRE(changes.empty(),
               "resuming cannot change this run's {}: leave {} unchanged, or start another run",
               fmt::join(changes, ", "), fmt::join(names, ", "));
}

}  // namespace ddpm
