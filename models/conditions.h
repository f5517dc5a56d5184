// What a model is conditioned on besides a label. All of it joins x_t as more channels, so that any
// network can take it: the image's channels, a plane for each number, and a plane of ones.
#pragma once

#include "engine/io/config_reader.h"
#include "engine/units.h"

namespace ddpm {

struct Conditions {
  int image_channels = 0;  // as the network sees them; 0 without an image
  Units image_units = Units();
  Units columns = Units();
  bool can_be_dropped = true;  // false if it was trained without dropping them

  int number_planes() const { return columns.empty() ? 0 : static_cast<int>(columns.size()) + 1; }
  int channels() const { return image_channels + number_planes(); }
  std::vector<std::string> column_names() const;
  // For each of these channels, its place among those of `earlier`, or −1 if it is new.
  std::vector<int> places_in(const Conditions& earlier) const;
};

Json units_json(const Units& units);
Units read_units(ConfigReader& in, const std::string& key, const std::string& source);

Json conditions_json(const Conditions& conditions);
Conditions read_conditions(const Json& json, const std::string& source);

}  // namespace ddpm
