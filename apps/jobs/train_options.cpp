#include "apps/jobs/train_options.h"

#include <toml++/toml.h>
#include <algorithm>
#include <charconv>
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

// A whole number may be written 1e5, a size 32, and a number in quotes. Nothing else changes type.
template <class T>
std::optional<T> value_of(const toml::node& node) {
  if constexpr (std::is_same_v<T, std::string>) {
    if (node.is_integer()) return std::to_string(node.value_or(int64_t{0}));
  } else if constexpr (!std::is_same_v<T, bool>) {
    const std::string_view text = trimmed(node.value_or(std::string_view()));
    T number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc() && end == text.data() + text.size()) return number;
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

TrainOptions flags_over_file(const TrainOptions& flags, TrainOptions file) {
  const auto drop = [](auto&... fields) { (fields.reset(), ...); };
  if (flags.predict == "flow")
    drop(file.schedule, file.beta_start, file.beta_end, file.zero_snr, file.variance);
  if (flags.predict && flags.predict != "flow") drop(file.flow_shift);
  if (flags.optimizer == "adam") drop(file.muon_lr);
  if (flags.lr_decay == "none") drop(file.decay_share);
  if (flags.draw_t == "uniform") drop(file.log_sigma_mean, file.log_sigma_std);
  if (flags.loss && flags.loss != "min-snr") drop(file.snr_gamma);
  if (flags.schedule == "cosine") file.beta_start = file.beta_end = std::nullopt;
  if ((flags.beta_start || flags.beta_end) && file.schedule == "cosine") file.schedule.reset();
  if (flags.conditional == false) file.label_dropout.reset();
  if (flags.label_dropout && file.conditional == false) file.conditional.reset();
  if (flags.predict == "eps") file.zero_snr.reset();
  if (flags.model) drop(file.every_row_a_class, file.weights);
  // The hybrid loss and the learned variance need each other, but for the bound, which suits any.
  const auto suit = [](const std::string& loss, const std::string& variance) {
    return loss == "vlb" || (loss == "hybrid") == (variance == "learned");
  };
  if (flags.loss && file.variance && !suit(*flags.loss, *file.variance)) file.variance.reset();
  if (flags.variance && file.loss && !suit(*file.loss, *flags.variance)) file.loss.reset();
  return overlay(flags, file);
}

Path path_from_toml(const std::string& text) {
  std::error_code missing;
  if (std::filesystem::exists(text, missing)) return text;
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + std::min(i + 2, text.size());
    unsigned byte = 0;
    const bool is_escape = text.compare(i, 2, "\\x") == 0 && i + 4 <= text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2 &&
                           byte >= 0x80;
    bytes += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 3;
  }
  return bytes;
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
    std::string name = lower_case(std::string(trimmed(entry.first.str())));
    std::ranges::replace_if(
        name, [](char c) { return c == '_' || c == ' '; }, '-');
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
  for (auto* word :
       {&options.recipe, &options.optimizer, &options.lr_decay, &options.draw_t, &options.schedule,
        &options.predict, &options.loss, &options.variance, &options.weights, &options.data.layout,
        &options.device.device, &options.device.precision}) {
    if (*word) *word = lower_case(std::string(trimmed(**word)));
  }
  return options;
}

TrainOptions read_options(const Path& path) {
  return parse_options(as_utf8(read_text(path, kMostTomlBytes), shown(path)), path.string());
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

std::string fixed_differences(const TrainOptions& run, const TrainOptions& checkpoint) {
  std::string list;
  const auto compare = [&](const OptionInfo& info, const auto& one, const auto& other) {
    if (info.on_resume != OnResume::fixed || !one || !other ||
        toml_value(*one) == toml_value(*other))
      return;
    list += fmt::format("{}its {} is {}, and the run's {}", list.empty() ? "" : "; ", info.name,
                        toml_value(*other), toml_value(*one));
  };
  each_option(compare, run, checkpoint);
  return list;
}

TrainOptions with_changes(const TrainOptions& later, TrainOptions stored) {
  const auto change = [](const OptionInfo& info, auto& field, const auto& now) {
    if (now && info.on_resume != OnResume::fixed) field = now;
  };
  each_option(change, stored, later);
  if (later.lr_decay == "none") stored.decay_share = later.decay_share;
  return stored;
}

TrainOptions resumed_options(const TrainOptions& given, const TrainOptions& stored) {
  std::string changes, flags;
  const auto compare = [&](const OptionInfo& info, const auto& now, const auto& before) {
    if (info.on_resume != OnResume::fixed || !now ||
        (before && toml_value(*now) == toml_value(*before)))
      return;
    changes += fmt::format("{}{} from {} to {}", changes.empty() ? "" : ", ", info.name,
                           before ? toml_value(*before) : "not set", toml_value(*now));
    flags += fmt::format("{}--{}", flags.empty() ? "" : ", ", info.name);
  };
  each_option(compare, given, stored);
  DDPM_REQUIRE(changes.empty(),
               "resuming cannot change this run's {}: leave {} out, or start another run", changes,
               flags);
  return with_changes(given, stored);
}

}  // namespace ddpm
