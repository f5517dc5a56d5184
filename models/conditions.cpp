#include "models/conditions.h"

#include <algorithm>
#include <cfloat>

#include "kernels/core/check.h"
#include "models/network/network_config.h"

namespace ddpm {

std::vector<std::string> Conditions::column_names() const {
  std::vector<std::string> names(columns.size());
  std::ranges::transform(columns, names.begin(), &Statistics::name);
  return names;
}

std::vector<int> Conditions::places_in(const Conditions& earlier) const {
  std::vector<int> places(channels(), -1);
  for (int i = 0; i < image_channels && image_channels == earlier.image_channels; ++i)
    places[i] = i;
  for (size_t i = 0; i < columns.size(); ++i) {
    const auto same = std::ranges::find(earlier.columns, columns[i].name, &Statistics::name);
    if (same == earlier.columns.end()) continue;
    places[image_channels + i] =
        earlier.image_channels + static_cast<int>(same - earlier.columns.begin());
    places.back() = earlier.channels() - 1;
  }
  return places;
}

Json units_json(const Units& units) {
  Json list = Json::array();
  for (const auto& [mean, deviation, least, greatest, name, gain] : units) {
    list.push_back(
        {{"mean", mean}, {"deviation", deviation}, {"least", least}, {"greatest", greatest}});
    if (!name.empty()) list.back().update({{"name", name}, {"gain", gain}});
  }
  return list;
}

Units read_units(ConfigReader& in, const std::string& key, const std::string& source) {
  Units units;
  for (const Json& entry : in.list(key, kMostWidth)) {
    ConfigReader one(entry, source);
    const auto number = [&](const char* name, double least) {
      DDPM_REQUIRE(entry.contains(name), "{}: an entry of \"{}\" has no \"{}\"", source, key, name);
      return one.number(name, 0, least, FLT_MAX);
    };
    units.push_back({number("mean", -FLT_MAX), number("deviation", 0), number("least", -FLT_MAX),
                     number("greatest", -FLT_MAX), one.text("name", ""),
                     one.number("gain", 1, FLT_MIN, FLT_MAX)});
  }
  return units;
}

Json conditions_json(const Conditions& conditions) {
  Json json = {{"image_channels", conditions.image_channels},
               {"can_be_dropped", conditions.can_be_dropped}};
  if (!conditions.image_units.empty()) json["image_units"] = units_json(conditions.image_units);
  if (!conditions.columns.empty()) json["columns"] = units_json(conditions.columns);
  return json;
}

Conditions read_conditions(const Json& json, const std::string& source) {
  DDPM_REQUIRE(json.is_object(), "{}: \"conditions\" must be an object", source);
  ConfigReader in(json, source);
  return {in.integer("image_channels", 0, 0, kMostWidth), read_units(in, "image_units", source),
          read_units(in, "columns", source), in.flag("can_be_dropped", true)};
}

}  // namespace ddpm
