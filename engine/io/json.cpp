#include "engine/io/json.h"

#include <algorithm>

#include "engine/io/file_kind.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// The length of the string or comment that `text` starts with, or else 1.
size_t json_token_length(std::string_view text) {
  if (text.starts_with("//")) return std::min(text.find_first_of("\r\n"), text.size());
  if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size() - 2) + 2;
  if (text[0] != '"') return 1;
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

// Limits the nesting before any tree is built, and spells out Python's Infinity. The parser has no
// setting for either, and the callback that could count the depth takes quadratic time.
std::string checked_json_text(std::string_view text, const std::string& source) {
  constexpr std::string_view infinity = "Infinity";
  std::string result;
  int depth = 0;
  while (!text.empty()) {
    if (text.starts_with(infinity)) {
      result += "1.7976931348623157e308";
      text.remove_prefix(infinity.size());
      continue;
    }
    if (text[0] == '[' || text[0] == '{') ++depth;
    if (text[0] == ']' || text[0] == '}') --depth;
    DDPM_REQUIRE(depth <= max_json_depth, "{} is JSON nested more than {} levels deep", source,
                 max_json_depth);
    const size_t length = json_token_length(text);
    result += text.substr(0, length);
    text.remove_prefix(length);
  }
  return result;
}

// Python writes half of a character's pair of escapes where a text was cut between them.
std::string without_lone_surrogates(std::string_view token) {
  const auto is_half = [&](size_t at, const char* third_digits) {
    return at + 6 <= token.size() && lower_case(std::string(token.substr(at, 3))) == "\\ud" &&
           std::string_view(third_digits).find(token[at + 3]) != std::string_view::npos;
  };
  std::string result(token);
  for (size_t at = 0; (at = token.find('\\', at)) != std::string_view::npos; at += 2) {
    if (is_half(at, "89abAB") && is_half(at + 6, "cdefCDEF")) {
      at += 6;
    } else if (is_half(at, "89abcdefABCDEF")) {
      result.replace(at, 6, "\\ufffd");
    }
  }
  return result;
}

}  // namespace

Json parse_json_row(std::string_view text, const std::string& source) {
  if (text.size() > max_json_bytes) return parse_json(text, source);  // which refuses it
  std::string row;
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    const bool is_nan = text.starts_with("NaN");
    length = is_nan ? 3 : json_token_length(text);
    row += is_nan ? "null" : without_lone_surrogates(text.substr(0, length));
  }
  return parse_json(is_utf8(row) ? row : with_replacement_marks(row), source);
}

Json parse_json(std::string_view text, const std::string& source, size_t limit) {
  const std::string name = printable(source);
  DDPM_REQUIRE(text.size() <= limit, "{} is too large: {} bytes, and the limit is {}", name,
               text.size(), limit);
  require_utf8(text, name);  // also since the parser would take a NUL for the end
  Json value;
  try {
    value = Json::parse(checked_json_text(text, name), nullptr, /*allow_exceptions=*/true,
                        /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.KIND] CAUSE"
    fail("{} is not valid JSON: {}", name, excerpt(message.substr(message.find(' ') + 1), 240));
  }
  DDPM_REQUIRE(value.is_object(), "{} must hold a JSON object, {{...}}, not a JSON {}", name,
               value.type_name());
  return value;
}

Json read_json(const Path& path) {
  const std::string text = read_text(path, max_json_bytes);
  refuse_failed_download(text, path);
  return parse_json(decoded_text(text, shown(path)), path.string());
}

std::string to_text(const Json& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace ddpm
