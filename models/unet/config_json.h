// A UNetConfig as diffusers' config.json.
#pragma once

#include "engine/io/config_reader.h"
#include "models/unet/config.h"

namespace ddpm {

// Limits, far above real networks, so that a wrong number is refused before it is allocated.
constexpr int kMostLevels = 12, kMostLayers = 32, kMostWidth = 16384, kMostClasses = 1 << 20;

UNetConfig read_unet_config(const Json& json, const std::string& source, const OnNotice& on_notice);
Json unet_config_json(const UNetConfig& config);

}  // namespace ddpm
