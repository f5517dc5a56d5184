// Naming an option in a message as the caller knows it: by its member, or by a program's flag.
#pragma once

#include <string>
#include <string_view>

namespace ddpm {

// For "accumulate" and "4", the library gives `accumulate = 4`. Without a value, only the name.
std::string option_name(std::string_view member, std::string_view value = "");

// A program with names of its own sets this once, before its first call.
using OptionSpelling = std::string (*)(std::string_view member, std::string_view value);
void set_option_spelling(OptionSpelling spelling);

}  // namespace ddpm
