// The model that --model names: its folder at once, and its weights once a device is chosen.
#pragma once

#include "apps/command.h"
#include "models/pipeline_folder.h"

namespace ddpm::app {

struct ModelFlags {
  std::optional<std::string> name;
  std::optional<Weights> weights;
};

inline void add_model_flags(CLI::App& command, ModelFlags& flags) {
  command.add_option(
      "--model", flags.name,
      "A model's folder, a run's, a checkpoint, or OWNER/NAME on the Hugging Face hub");
  add_choice(command, "--weights", flags.weights, kWeights, help_of("weights"));
}

class OpenedModel {
 public:
  OpenedModel(const ModelFlags& flags, const Job& job)
      : folder(flags.name.value(), job, flags.weights.value_or(Weights::ema)) {}

  // It makes that device current. The weights stay there until another is asked for.
  const Model& on(const DeviceRequest& request, const Job& job) {
    if (!model_ || request != request_) {
      model_.reset();
      start_device(request, job);
      device_ = current_device();
      request_ = request;
      model_ = folder.load();
    }
    set_current_device(device_);
    return *model_;
  }

  PipelineFolder folder;

 private:
  DeviceRequest request_;
  std::shared_ptr<Device> device_;
  std::optional<Model> model_;
};

}  // namespace ddpm::app
