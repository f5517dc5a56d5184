#include "engine/io/hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <regex>

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// The first of them that is set and not empty.
std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !trimmed(value).empty()) return std::string(trimmed(value));
  }
  return "";
}

bool variable_is_true(std::initializer_list<const char*> names) {
  const std::string value = lower_case(first_variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// With ~ and $NAME replaced, as Python does it.
Path path_variable(std::initializer_list<const char*> names, const Path& otherwise) {
  std::string text = first_variable(names), result;
  if (text.empty()) text = otherwise;
  if (text == "~" || text.starts_with("~/")) text.replace(0, 1, "$HOME");
  const std::regex reference(R"(\$(\w+)|\$\{(\w+)\})");
  for (std::smatch found; std::regex_search(text, found, reference); text = found.suffix().str()) {
    const char* value = std::getenv((found[1].str() + found[2].str()).c_str());
    DDPM_REQUIRE(value != nullptr || found.str() != "$HOME",
                 "HOME is not set; set HF_HOME to a folder for downloaded models");
    result += found.prefix().str() + (value != nullptr ? value : found.str());
  }
  return result + text;
}

long seconds_variable(const char* name) {
  const std::string text = first_variable({name});
  if (text.empty()) return 10;
  DDPM_REQUIRE(text.find_first_not_of("0123456789") == std::string::npos,
               "{} is \"{}\", but must be whole seconds", name, excerpt(text));
  constexpr long most = 32'000;  // libcurl takes no more
  return std::clamp(std::strtol(text.c_str(), nullptr, 10), 1L, most);
}

std::string hub_token(const Path& home) {
  if (variable_is_true({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const Path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (std::error_code missing; token.empty() && std::filesystem::exists(file, missing)) {
    token = trimmed(as_utf8(read_text(file, 1 << 16), shown(file)));
  }
  DDPM_REQUIRE(std::all_of(token.begin(), token.end(), [](char c) { return c > ' ' && c < 0x7f; }),
               "the hub's token holds a space or another character that no token has: see HF_TOKEN "
               "or {}",
               shown(file));
  return token;
}

bool is_id_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '-';
}

bool is_name_part(std::string_view part) {
  const auto is_edge = [](char c) { return c != '-' && c != '.'; };
  return !part.empty() && part.size() <= 96 && is_edge(part.front()) && is_edge(part.back()) &&
         std::all_of(part.begin(), part.end(),
                     [](char c) { return is_id_character(c) || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

}  // namespace

HubSettings hub_settings() {
  const std::string shared = first_variable({"XDG_CACHE_HOME"});
  const Path home =
      path_variable({"HF_HOME"}, Path(shared.empty() ? "~/.cache" : shared) / "huggingface");
  std::string endpoint = first_variable({"HF_ENDPOINT"});
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return {path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          endpoint.empty() ? "https://huggingface.co" : endpoint,
          hub_token(home),
          variable_is_true({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          seconds_variable("HF_HUB_ETAG_TIMEOUT"),
          seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT")};
}

std::optional<HubName> parse_hub_name(std::string_view text) {
  const size_t at = text.find('@');
  const std::string_view repository = text.substr(0, at);
  const std::string_view revision = at == std::string_view::npos ? "main" : text.substr(at + 1);
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !is_name_part(repository.substr(0, slash)) ||
      !is_name_part(repository.substr(slash + 1)) || repository.ends_with(".git") ||
      !stays_inside(revision)) {
    return {};
  }
  return HubName{std::string(repository), std::string(revision)};
}

bool is_hub_id(std::string_view text) {
  return !text.empty() && text.size() <= 128 &&
         std::all_of(text.begin(), text.end(), is_id_character);
}

bool stays_inside(const Path& relative) {
  return !relative.empty() && relative.is_relative() &&
         relative.native().find('\0') == std::string::npos &&
         std::none_of(relative.begin(), relative.end(),
                      [](const Path& part) { return part == ".." || part == "." || part.empty(); });
}

}  // namespace ddpm
