#include "engine/io/config_reader.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/check.h"

namespace ddpm {

const Json* ConfigReader::find(const std::string& key) {
  asked_.insert(key);
  const auto entry = config_.find(key);
  return entry == config_.end() ? nullptr : &*entry;
}

bool ConfigReader::is_null(const std::string& key) {
  const Json* value = find(key);
  return value != nullptr && value->is_null();
}

void ConfigReader::refuse(const std::string& key, const Json& value,
                          const std::string& wanted) const {
  fail("{}: {} is {:.80}, but must be {}", source_, key, to_text(value), wanted);
}

bool ConfigReader::flag(const std::string& key, bool absent) {
  const Json* value = find(key);
  if (value && value->is_null()) return false;  // as Python takes None
  if (value && !value->is_boolean()) refuse(key, *value, "true or false");
  return value ? value->get<bool>() : absent;
}

double ConfigReader::as_number(const std::string& key, const Json& value, double least,
                               double most) const {
  if (!value.is_number() || !(value.get<double>() >= least && value.get<double>() <= most)) {
    refuse(key, value, fmt::format("a number from {} to {}", least, most));
  }
  return value.get<double>();
}

int ConfigReader::as_integer(const std::string& key, const Json& value, int least, int most) const {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (!(number >= least && number <= most && number == std::floor(number))) {
    refuse(key, value, fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<int>(number);
}

std::string ConfigReader::as_text(const std::string& key, const Json& value) const {
  if (!value.is_string()) refuse(key, value, "text");
  return value.get<std::string>();
}

int ConfigReader::integer(const std::string& key, int absent, int least, int most) {
  const Json* value = find(key);
  return value ? as_integer(key, *value, least, most) : absent;
}

std::optional<int> ConfigReader::optional_integer(const std::string& key, int least, int most) {
  if (!find(key) || is_null(key)) return std::nullopt;
  return integer(key, 0, least, most);
}

double ConfigReader::number(const std::string& key, double absent, double least, double most) {
  const Json* value = find(key);
  return value ? as_number(key, *value, least, most) : absent;
}

std::string ConfigReader::text(const std::string& key, const std::string& absent) {
  const Json* value = find(key);
  return value ? as_text(key, *value) : absent;
}

size_t ConfigReader::choice(const std::string& key, const std::vector<std::string>& allowed) {
  const std::string word = text(key, allowed[0]);
  const auto found = std::ranges::find(allowed, word);
  if (found == allowed.end()) refuse(key, word, "one of those supported: " + to_text(allowed));
  return found - allowed.begin();
}

std::vector<Json> ConfigReader::list(const std::string& key, size_t longest) {
  const Json* value = find(key);
  if (!value || value->is_null()) return {};
  if (!value->is_array() || value->empty() || value->size() > longest) {
    refuse(key, *value, fmt::format("a list of 1 to {} entries", longest));
  }
  return {value->begin(), value->end()};
}

void ConfigReader::report_unknown_keys(const OnNotice& on_notice) const {
  for (const auto& entry : config_.items()) {
    if (entry.key().starts_with('_') || asked_.contains(entry.key()) || !on_notice) continue;
    on_notice(
        fmt::format("{}: the key \"{:.80}\" is unknown and has no effect", source_, entry.key()));
  }
}

}  // namespace ddpm
