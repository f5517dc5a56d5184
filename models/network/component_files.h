// The files of one component of a diffusers pipeline: its config.json and its weights.
#pragma once

#include "engine/io/hub/model_files.h"
#include "engine/io/safetensors.h"

namespace ddpm {

constexpr const char* kWeightsFile = "diffusion_pytorch_model.safetensors";

// These download what they find, if need be.
struct WeightSearch {
  ModelFiles& files;
  Path folder;  // inside them
  OnNotice on_notice;
  bool prefers_plain_file = false;  // to shards

  // Nothing if there is no such variant, such as ".fp16".
  std::vector<Path> find_variant(const std::string& variant) const;
  // The full-precision weights if they are there, or else a variant.
  std::vector<Path> find_weights() const;
};

// After weights have been written as one file, or every reader would take the shards in its place.
void remove_shards(const Path& network);

// As this library writes a config.
std::string config_text(Json json);
void write_config(const Path& path, const Json& json);

}  // namespace ddpm
