// Reading one of diffusers' JSON configs, key by key, so that no key goes unnoticed.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/io/json.h"

namespace ddpm {

// For what a user should know but that stops nothing.
using OnNotice = std::function<void(const std::string&)>;

// A missing key gives `absent`. A value of the wrong type or out of range is refused by name.
class ConfigReader {
 public:
  ConfigReader(const Json& config, std::string source)
      : config_(config), source_(std::move(source)) {}

  // Null if the key is missing.
  const Json* find(const std::string& key);
  bool is_null(const std::string& key);

  // Null is false.
  bool flag(const std::string& key, bool absent);
  int integer(const std::string& key, int absent, int least, int most);
  // Missing and null both give none.
  std::optional<int> optional_integer(const std::string& key, int least, int most);
  double number(const std::string& key, double absent, double least, double most);
  std::string text(const std::string& key, const std::string& absent);
  // The value's place among `allowed`, whose first is the default.
  size_t choice(const std::string& key, const std::vector<std::string>& allowed);
  // Empty if missing or null.
  std::vector<Json> list(const std::string& key, size_t longest);

  // The same checks on a value inside a list.
  int as_integer(const std::string& key, const Json& value, int least, int most) const;
  double as_number(const std::string& key, const Json& value, double least, double most) const;
  std::string as_text(const std::string& key, const Json& value) const;

  [[noreturn]] void refuse(const std::string& key, const Json& value,
                           const std::string& wanted) const;
  // Names each key that was never asked for, except diffusers' own notes, which start with "_".
  void report_unknown_keys(const OnNotice& on_notice) const;

 private:
  const Json& config_;
  std::string source_;
  std::set<std::string> asked_;
};

}  // namespace ddpm
