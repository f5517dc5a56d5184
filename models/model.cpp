#include "models/model.h"

#include "engine/io/crc.h"
#include "kernels/core/check.h"
#include "models/diffusion/sampler_defaults.h"
#include "models/pipeline_folder.h"
#include "models/presets.h"
#include "models/unet/unet.h"

namespace ddpm {
namespace {

uint32_t checksum_of_weights(const std::vector<float>& weights) {
  return crc_of(std::as_bytes(std::span(weights)));
}

}  // namespace

struct Model::State {
  explicit State(ModelSpec given)
      : spec(std::move(given)), unet(parameters, spec.unet, spec.initialisation) {}

  ModelSpec spec;
  Parameters parameters;
  UNet unet;
  std::optional<uint32_t> loaded_checksum;  // of the weights that the training record is about

  // The caller may have trained it further, on images that the record does not list.
  void save(const Path& folder, ModelSpec saved) const {
    const std::vector<float> weights = parameters.values().to_vector();
    if (saved.training && loaded_checksum && *loaded_checksum != checksum_of_weights(weights))
      saved.training->is_complete = false;
    write_pipeline(folder, saved, parameters.entries(), weights);
  }
};

Model::Model(const ModelSpec& spec) : state_(std::make_shared<State>(spec)) {}

Model Model::load(const std::filesystem::path& folder, const OnNotice& on_notice) {
  return load(folder, on_notice, Weights::ema);
}

Model Model::load(const std::filesystem::path& folder, const OnNotice& on_notice, Weights weights) {
  PipelineFolder pipeline(folder, on_notice, nullptr, weights);
  Model model(pipeline.spec());
  pipeline.assign_weights(model.parameters());
  model.state_->spec.training = pipeline.spec().training;
  model.state_->loaded_checksum = checksum_of_weights(model.parameters().values().to_vector());
  return model;
}

Model Model::from_preset(const std::string& name, ImageShape shape, uint64_t seed) {
  const std::optional<Preset> preset = find_preset(name);
  DDPM_REQUIRE(preset, "there is no preset \"{}\": use {}", name, kPresetNames);
  ModelSpec spec = preset->spec;
  fit_to_images(spec, shape);
  Model model(spec);
  model.parameters().initialize(seed);
  return model;
}

void Model::save(const std::filesystem::path& folder) const { state_->save(folder, spec()); }

void Model::save(const std::filesystem::path& folder, const Diffusion& trained_for) const {
  trained_for.check();
  ModelSpec saved = spec();
  DDPM_REQUIRE(trained_for.variance != Variance::learned ||
                   saved.unet.out_channels == 2 * saved.unet.in_channels,
               "save: a learned variance needs {} output channels, and this network has {}",
               2 * saved.unet.in_channels, saved.unet.out_channels);
  saved.scheduler = scheduler_for(trained_for, saved.scheduler.sampling);
  state_->save(folder, saved);
}

Denoiser Model::denoiser() const {
  return [state = state_](const DenoiserInput& input) { return state->unet(input); };
}

Parameters& Model::parameters() const { return state_->parameters; }

const Diffusion& Model::diffusion() const { return spec().scheduler.diffusion; }

SamplerOptions Model::sampler_defaults(std::optional<int> steps) const {
  SamplerOptions options = spec().scheduler.sampling;
  options.no_label = spec().no_label();
  options.steps = steps;
  return suited_to_steps(diffusion(), options);
}

ImageShape Model::image_shape() const { return spec().unet.image_shape(); }

std::vector<std::string> Model::class_names() const {
  std::vector<std::string> names = spec().class_names;
  while (std::ssize(names) < spec().class_count()) names.push_back(std::to_string(names.size()));
  return names;
}

const ModelSpec& Model::spec() const { return state_->spec; }

}  // namespace ddpm
