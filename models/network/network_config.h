// The keys of config.json that every network has, by the names of diffusers' U-Net.
#pragma once

#include "engine/io/config_reader.h"
#include "models/network/architecture.h"

namespace ddpm {

// Limits, far above real networks, so that a wrong number is refused before it is allocated.
constexpr int kMostWidth = 16384, kMostSide = 1 << 24, kMostClasses = 1 << 20;

// The class of a network that a program gave as a bare Denoiser. Only that program can build it.
constexpr const char* kBareDenoiser = "Denoiser";

// A transformer counts its classes under this key, in place of the rows of its label table.
constexpr const char* kClassCountKey = "num_embeds_ada_norm";

NetworkConfig network_config_from(const Json& json, const std::string& source);
Json network_config_json(const NetworkConfig& config);

// Some of the inputs may be a condition's, and the outputs may be doubled by a variance.
void check_output_channels(int inputs, int outputs, const std::string& network);

// Refuses images whose sides do not divide by `multiple`, and suggests a size that does.
void check_image_sides(int multiple, int height, int width);

}  // namespace ddpm
