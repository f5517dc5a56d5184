// Naming an option in a message as the caller knows it: by its member, or by a program's flag.
#pragma once

#include <string>
#include <string_view>

#include "kernels/core/check.h"

namespace ddpm {

// For "accumulate" and "4", the library gives `accumulate = 4`. Without a value, only the name.
std::string option_name(std::string_view member, std::string_view value = "");

// A program with names of its own sets this once, before its first call.
using OptionSpelling = std::string (*)(std::string_view member, std::string_view value);
void set_option_spelling(OptionSpelling spelling);

// Replaces each `member`, and each `member = value`, by its option_name.
std::string spell_options(std::string_view text);

// A message whose format names options in that way. The arguments stay as they are.
template <class... Args>
std::string option_message(fmt::format_string<Args...> format, Args&&... args) {
  const fmt::string_view text = format;
  return fmt::vformat(spell_options({text.data(), text.size()}), fmt::make_format_args(args...));
}

}  // namespace ddpm

// As DDPM_REQUIRE, with an option_message.
#define DDPM_REQUIRE_OPTIONS(condition, ...) \
  DDPM_REQUIRE(condition, "{}", ::ddpm::option_message(__VA_ARGS__))
