#include "models/network/network_config.h"

#include "kernels/core/option_name.h"
#include "kernels/core/portable.h"

namespace ddpm {

int NetworkConfig::integer(const std::string& key, int least, int most) const {
  const std::string source = "the config of " + architecture;
  const Json json = parse_json(settings, source);
  DDPM_REQUIRE(json.contains(key), "{} has no key {}", source, key);
  return ConfigReader(json, source).integer(key, 0, least, most);
}

NetworkConfig network_config_from(const Json& json, const std::string& source) {
  ConfigReader in(json, source);
  NetworkConfig config = {in.text("_class_name", ""), to_text(json)};
  if (const Json* size = in.find("sample_size"); size && !size->is_null()) {
    const bool is_pair = size->is_array() && size->size() == 2;
    config.image.height = in.as_integer("sample_size", is_pair ? (*size)[0] : *size, 1, kMostSide);
    config.image.width = in.as_integer("sample_size", is_pair ? (*size)[1] : *size, 1, kMostSide);
  }
  config.image.channels = in.integer("in_channels", 0, 0, INT32_MAX);
  config.output_channels = in.integer("out_channels", config.image.channels, 0, INT32_MAX);
  config.label_rows = in.optional_integer("num_class_embeds", 1, kMostClasses);
  if (const int classes = in.integer(kClassCountKey, 0, 0, kMostClasses - 1); classes > 0)
    config.label_rows = classes + 1;
  config.dropout = in.number("dropout", 0, 0, 0.999);
  return config;
}

Json network_config_json(const NetworkConfig& config) {
  const auto [height, width, channels] = config.image;
  Json json = parse_json(config.settings, "the config of " + config.architecture);
  json["_class_name"] = config.architecture;
  json["sample_size"] = height == 0 ? Json() : height == width ? Json(height) : Json{height, width};
  json["in_channels"] = channels;
  json["out_channels"] = config.output_channels;
  if (json.contains(kClassCountKey)) {
    json[kClassCountKey] = config.label_rows.value_or(1) - 1;
  } else {
    json["num_class_embeds"] = config.label_rows ? Json(*config.label_rows) : Json();
  }
  json["dropout"] = config.dropout;
  return json;
}

void check_output_channels(int inputs, int outputs, const std::string& network) {
  DDPM_REQUIRE(outputs <= inputs || (outputs % 2 == 0 && outputs <= 2 * inputs),
               "{}: out_channels is {}, but a denoiser needs at most in_channels ({}) or, with a "
               "learned variance, twice such a number",
               network, outputs, inputs);
}

void check_image_sides(int multiple, int height, int width) {
  const int fit_height = round_up(height, multiple), fit_width = round_up(width, multiple);
  DDPM_REQUIRE_OPTIONS(
      fit_height == height && fit_width == width,
      "the sides of {}x{} images must divide by {} for this network: use `size = {}`", height,
      width, multiple,
      fit_height == fit_width ? fmt::format("{}", fit_height)
                              : fmt::format("{}x{}", fit_height, fit_width));
}

}  // namespace ddpm
