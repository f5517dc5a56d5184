// TOML of one level, as options are written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/io/json.h"

namespace ddpm {

struct TomlEntry {
  std::string key;
  Json value;  // null for a table or a date
  int line;
};

// `source` names the text in errors. Size and nesting are limited.
std::vector<TomlEntry> parse_toml(std::string_view text, const std::string& source);
std::string read_toml_text(const Path& path);

// A boolean, a number, text, or a list of them. A whole number past TOML's range goes in quotes.
std::string toml_value(const Json& value);
// TOML holds only UTF-8, so `toml_value` writes a path's other bytes as \xNN. This reads them back.
Path path_from_toml(const std::string& text);

}  // namespace ddpm
