#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ddpm {

// For the terminal: control characters and bytes that are not UTF-8 become visible escapes, so
// that a file or class name cannot move the cursor or start a line.
std::string printable(std::string_view text);

// Bytes that are not UTF-8 become visible escapes; all else stays. For JSON and TOML.
std::string valid_utf8(std::string_view text);

// `printable`, cut short where it is long: for a name or value that came out of a file.
std::string excerpt(std::string_view text, size_t limit = 100);

// A text file's contents without a byte-order mark, and converted if that mark says UTF-16.
// `source` names it in errors.
std::string as_utf8(std::string bytes, const std::string& source);

// Without white space at its ends.
std::string_view trimmed(std::string_view text);

// ASCII letters only, whatever the locale.
std::string lower_case(std::string text);

// "[2, 28, 28]"
std::string describe_dimensions(std::span<const int64_t> dimensions);

}  // namespace ddpm
