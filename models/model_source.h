// What a run can start from: a preset, a config.json, or a model that has been trained.
#pragma once

#include <memory>
#include <string>

#include "models/pipeline_folder.h"

namespace ddpm {

struct ModelSource {
  ModelSpec spec;
  const Preset* preset = nullptr;
  std::shared_ptr<PipelineFolder> trained = nullptr;
};

// It reads no weights yet.
ModelSource find_model(const std::string& name, const Job& job, Weights weights = Weights::ema);

// Makes it a model of that autoencoder's latents. One that has been trained must keep its own.
void add_autoencoder(ModelSource& source, const std::string& name, const Job& job);

// The model that a run on these images starts with, on the current device.
Model starting_model(const ModelSource& source, const Dataset& images, bool conditional,
                     uint64_t seed, const Job& job);

}  // namespace ddpm
