#include "engine/io/toml.h"

#include <toml++/toml.h>
#include <algorithm>
#include <charconv>
#include <sstream>

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

constexpr size_t kMostTomlBytes = 64 << 10;
constexpr int kMostTomlDots = 2000;  // each can open a table, and the parser recurses into them

Json json_of(const toml::node& node) {
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* whole = node.as_integer()) return whole->get();
  if (const auto* number = node.as_floating_point()) return number->get();
  if (const auto* text = node.as_string()) return text->get();
  if (!node.is_array()) return nullptr;
  Json list = Json::array();
  for (const toml::node& item : *node.as_array()) list.push_back(json_of(item));
  return list;
}

}  // namespace

std::vector<TomlEntry> parse_toml(std::string_view text, const std::string& source) {
  DDPM_REQUIRE(std::ranges::count(text, '.') <= kMostTomlDots,
               "{} holds over {} dots, which is more nesting than options need", source,
               kMostTomlDots);
  std::vector<TomlEntry> entries;
  try {
    for (const auto& [key, node] : toml::table(toml::parse(text))) {
      entries.push_back(
          {std::string(key.str()), json_of(node), static_cast<int>(key.source().begin.line)});
    }
  } catch (const toml::parse_error& error) {
    fail("{}, line {}: {}", source, error.source().begin.line, error.description());
  }
  return entries;
}

std::string read_toml_text(const Path& path) {
  return as_utf8(read_text(path, kMostTomlBytes), shown(path));
}

std::string toml_value(const Json& value) {
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX)
    return toml_value(to_text(value));
  if (!value.is_string()) return to_text(value);
  std::ostringstream text;
  text << toml::toml_formatter(toml::value(valid_utf8(value.get<std::string>())),
                               toml::format_flags::allow_unicode_strings);
  return text.str();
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

}  // namespace ddpm
