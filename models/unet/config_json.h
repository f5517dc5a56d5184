// A UNetConfig as diffusers' config.json.
#pragma once

#include "engine/io/config_reader.h"
#include "models/unet/config.h"

namespace ddpm {

UNetConfig read_unet_config(const Json& json, const std::string& source, const OnNotice& on_notice);
Json unet_config_json(const UNetConfig& config);

}  // namespace ddpm
