// JSON as people save it: a byte-order mark, CRLF and comments are fine.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "engine/io/file.h"

namespace ddpm {

using Json = nlohmann::json;

inline constexpr size_t max_json_bytes = size_t{8} << 20;
inline constexpr int max_json_depth = 64;

// Python's bare Infinity, which diffusers writes, is read as the largest double.
// The top level must be an object. `source` names the text in errors. Size and nesting are limited.
Json parse_json(std::string_view text, const std::string& source, size_t limit = max_json_bytes);
// A row of a table, as Python writes it. So that a column which is not used may hold anything, NaN
// is null, and what is not text in a string becomes U+FFFD.
Json parse_json_row(std::string_view text, const std::string& source);
Json read_json(const Path& path);

// Never throws: bytes that are not UTF-8 become U+FFFD. An indent of −1 gives one line.
std::string to_text(const Json& value, int indent = -1);

}  // namespace ddpm
