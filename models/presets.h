// The networks that have names, each with the recipe that suits it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "models/diffusion/objective.h"
#include "models/pipeline_folder.h"

namespace ddpm {

constexpr const char* kPresetNames = "tiny|small|cifar10|celebahq256";

// The defaults are for a network that comes from a file.
struct Recipe {
  int steps = 10'000;
  int batch = 32;
  double learning_rate = 1e-4;
  int warmup = 100;
  bool flip = false;
};

// What --recipe fast changes. It also predicts v on the cosine schedule, and lets the rate decay.
struct FastRecipe {
  int steps = 3000;
  double learning_rate = 2e-4, muon_rate = 1e-3, weight_decay = 0;
  int warmup = 100;
  LogNormal log_sigma = {-0.8, 1.4};
};

struct Preset {
  ModelSpec spec;  // sized for the data that it is known from
  Recipe recipe;
  std::shared_ptr<PipelineFolder> weights = nullptr;  // of a model that has been trained
  FastRecipe fast = FastRecipe();
};

std::optional<Preset> find_preset(const std::string& name);

// A preset's name, a UNet2DModel config.json, or whatever PipelineFolder takes.
Preset describe_model(const std::string& name_or_path, const OnNotice& on_notice,
                      const OnDownload& on_download = nullptr, Weights weights = Weights::ema);

// Sets the network's size and channels for these images and for its variance.
void fit_to_images(ModelSpec& spec, ImageShape shape);

}  // namespace ddpm
