// The architectures that this program has, found by the names of their classes and presets.
#pragma once

#include <deque>

#include "models/network/network_config.h"

namespace ddpm {

// The first is that of a config.json which names no class.
const std::deque<Architecture>& architectures();

// For a class that this program lacks, it has only the defaults, and no `build`.
const Architecture& architecture_of(const NetworkConfig& config);
// Refuses such a class. `source` names its config.
void require_architecture(const NetworkConfig& config, const std::string& source);

// Null if there is none.
const Preset* find_preset(const std::string& name);
// The one that a run takes if it names no model.
inline const std::string& usual_preset() { return architectures()[0].presets[0].name; }
// "tiny|small|…"
std::string preset_names();

// With the defaults of its architecture.
NetworkConfig read_network_config(const Json& json, const std::string& source,
                                  const OnNotice& on_notice);

// Refuses images that the network cannot take, and suggests a size that it can. An autoencoder may
// divide their sides by `downscale` first.
void check_image_size(const NetworkConfig& config, ImageShape shape, int downscale = 1);

bool is_label_table(const NetworkConfig& config, const std::string& parameter);
// As MuonOptions::except.
std::vector<std::string> layers_left_to_adam(const NetworkConfig& config,
                                             const Parameters& parameters);

}  // namespace ddpm
