#include "apps/jobs/train_options.h"

#include <toml++/toml.h>
#include <algorithm>
#include <sstream>
#include <type_traits>

#include "engine/io/text.h"

namespace ddpm {
namespace {

constexpr size_t kMostTomlBytes = 64 << 10;
constexpr int kMostTomlDots = 2000;  // each can open a table, and the parser recurses into them

template <class T>
std::string toml_value(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    std::ostringstream text;
    text << toml::toml_formatter(toml::value(valid_utf8(value)),
                                 toml::format_flags::allow_unicode_strings);
    return text.str();
  } else {
    return fmt::format("{}", value);
  }
}

// A whole number may be written 1e5, and a size 32; nothing else changes its type.
template <class T>
std::optional<T> value_of(const toml::node& node) {
  if constexpr (std::is_same_v<T, std::string>) {
    if (node.is_integer()) return std::to_string(node.value_or(int64_t{0}));
  }
  return node.is_boolean() == std::is_same_v<T, bool> ? node.value<T>() : std::nullopt;
}

template <class T>
constexpr const char* kTypeInWords = std::is_same_v<T, bool>      ? "true or false"
                                     : std::is_same_v<T, int64_t> ? "a whole number"
                                     : std::is_same_v<T, double>  ? "a number"
                                                                  : "text in quotes";

}  // namespace

void check_ranges(const TrainOptions& options) {
  const auto check = []<class T>(const OptionInfo& info, const std::optional<T>& field) {
    if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, double>) {
      DDPM_REQUIRE(!field || (*field >= info.least && *field <= info.most),
                   "--{} is {}, but must be from {} to {}", info.name, *field, info.least,
                   info.most);
    }
  };
  each_option(check, options);
}

TrainOptions overlay(TrainOptions over, const TrainOptions& under) {
  const auto fill = [](const OptionInfo&, auto& field, const auto& fallback) {
    if (!field) field = fallback;
  };
  each_option(fill, over, under);
  return over;
}

TrainOptions parse_options(std::string_view toml, const std::string& source) {
  DDPM_REQUIRE(std::ranges::count(toml, '.') <= kMostTomlDots,
               "{} holds over {} dots, which is more nesting than options need", source,
               kMostTomlDots);
  toml::table table;
  try {
    table = toml::parse(toml);
  } catch (const toml::parse_error& error) {
    fail("{}, line {}: {}", source, error.source().begin.line, error.description());
  }
  TrainOptions options;
  for (const auto& entry : table) {
    std::string name(entry.first.str());
    std::ranges::replace(name, '_', '-');
    bool known = false;
    const auto read = [&]<class T>(const OptionInfo& info, std::optional<T>& field) {
      if (name != info.name) return;
      DDPM_REQUIRE(!field, "{} gives {} twice", source, name);
      field = value_of<T>(entry.second);
      DDPM_REQUIRE(field, "{}, line {}: {} must be {}", source, entry.second.source().begin.line,
                   name, kTypeInWords<T>);
      known = true;
    };
    each_option(read, options);
    DDPM_REQUIRE(known, "{}, line {}: \"{}\" is not an option; `ddpm train --help` lists them",
                 source, entry.first.source().begin.line, excerpt(entry.first.str()));
  }
  return options;
}

TrainOptions read_options(const Path& path) {
  return parse_options(read_text(path, kMostTomlBytes), path.string());
}

std::string options_toml(const TrainOptions& options) {
  std::string text;
  const auto write = [&](const OptionInfo& info, const auto& field) {
    if (!field || info.on_resume == OnResume::not_stored) return;
    text += fmt::format("{} = {}\n", info.name, toml_value(*field));
  };
  each_option(write, options);
  return text;
}

TrainOptions resumed_options(const TrainOptions& given, const TrainOptions& stored) {
  const auto compare = [](const OptionInfo& info, const auto& now, const auto& before) {
    DDPM_REQUIRE(info.on_resume != OnResume::fixed || !now ||
                     (before && toml_value(*now) == toml_value(*before)),
                 "this run's {} is {}, and resuming cannot change it to {}: leave --{} out, or "
                 "start another run",
                 info.name, before ? toml_value(*before) : "not set", toml_value(*now), info.name);
  };
  each_option(compare, given, stored);
  return overlay(given, stored);
}

}  // namespace ddpm
