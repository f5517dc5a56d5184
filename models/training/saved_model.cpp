#include "models/training/saved_model.h"

#include "engine/io/files.h"
#include "kernels/core/check.h"
#include "models/diffusion/scheduler_json.h"
#include "models/training/checkpoint.h"

namespace ddpm {
namespace {

constexpr const char* kSavedWeights = "model.safetensors";
constexpr const char* kSavedScheduler = "scheduler/scheduler_config.json";

}  // namespace

void write_saved_model(const Path& folder, const Diffusion& diffusion, const Layout& layout,
                       std::span<const float> weights) {
  diffusion.check();
  make_folder(folder_of(folder / kSavedScheduler));
  write_atomically(folder / kSavedScheduler,
                   to_text(scheduler_config_json(scheduler_for(diffusion)), 2) + "\n");
  write_weights(folder / kSavedWeights, layout, weights);
}

void save_model(const Path& folder, const Parameters& parameters, const Diffusion& diffusion) {
  DDPM_REQUIRE(!std::filesystem::exists(folder / "model_index.json"),
               "{} holds a diffusers pipeline, whose scheduler this would replace: choose another "
               "folder",
               shown(folder));
  write_saved_model(folder, diffusion, parameters.entries(), parameters.values().to_vector());
}

Diffusion load_model(const Path& folder, Parameters& parameters) {
  if (std::filesystem::is_regular_file(folder)) {
    const CheckpointFile checkpoint(folder);
    const std::string& source = checkpoint.source();
    Diffusion diffusion =
        read_scheduler_config(checkpoint.notes().model.value("scheduler", Json::object()), source,
                              {})
            .diffusion;
    parameters.assign(read_weights(checkpoint.tensors(), parameters, "ema/", source));
    return diffusion;
  }
  const Path root = std::filesystem::is_directory(folder / "model") ? folder / "model" : folder;
  DDPM_REQUIRE(std::filesystem::exists(root / kSavedWeights),
               "{} holds no {}. For a U-Net's folder, use Model::load", shown(root), kSavedWeights);
  const Path config = root / kSavedScheduler;
  Diffusion diffusion = read_scheduler_config(read_json(config), config.string(), {}).diffusion;
  load_parameters(root / kSavedWeights, parameters);
  return diffusion;
}

}  // namespace ddpm
