#include "models/model.h"

#include "engine/io/crc.h"
#include "kernels/core/check.h"
#include "models/architectures.h"
#include "models/diffusion/sampler_defaults.h"
#include "models/model_internals.h"
#include "models/model_source.h"

namespace ddpm {
namespace {

// It keeps the model alive, and lets the trainer tell whose it is.
struct ModelDenoiser {
  Model model;
  const Denoiser* network;

  Tensor operator()(const DenoiserInput& input) const { return (*network)(input); }
};

uint32_t checksum_of_weights(const Model& model) {
  const std::vector<float> weights = model.parameters().values().to_vector();
  return crc_of(std::as_bytes(std::span(weights)));
}

Job job_that_tells(const OnNotice& on_notice) {
  Job job;
  if (on_notice) job.notice = on_notice;
  return job;
}

void save_weights(const Path& folder, const ModelSpec& spec, const Parameters& parameters) {
  write_pipeline(folder, spec, parameters.entries(), parameters.values().to_vector());
}

}  // namespace

struct Model::State {
  ModelSpec spec;
  std::optional<Parameters> own_parameters;
  Parameters* parameters = nullptr;
  Denoiser network;
  std::optional<uint32_t> recorded_checksum;  // of the weights that the training record is about
};

Model::Model(const ModelSpec& spec) : state_(std::make_shared<State>()) {
  require_architecture(spec.network, "the model");
  state_->spec = spec;
  state_->parameters = &state_->own_parameters.emplace();
  state_->network = architecture_of(spec.network).build(parameters(), spec.network);
}

Model Model::load(const std::filesystem::path& folder, const OnNotice& on_notice, Weights weights) {
  return PipelineFolder(folder, job_that_tells(on_notice), weights).load();
}

Model Model::from_preset(const std::string& name, ImageShape shape, uint64_t seed) {
  DDPM_REQUIRE(find_preset(name), "there is no preset \"{}\": use {}", name, preset_names());
  Dataset images;
  images.shape = shape;
  return for_data(name, images, {.seed = seed});
}

Model Model::for_data(const std::string& name, const Dataset& images, const ModelOptions& options) {
  const Job job = job_that_tells(options.on_notice);
  ModelSource source = find_model(name, job);
  if (const auto& diffusion = options.diffusion) {
    diffusion->check();
    source.spec.scheduler = scheduler_for(*diffusion, source.spec.scheduler.sampling);
  }
  if (!options.autoencoder.empty()) add_autoencoder(source, options.autoencoder, job);
  source.spec.settle_last_row(std::nullopt, images.class_names.size(), job.notice);
  const bool has_labels = source.spec.takes_labels() && !images.labels.empty();
  return starting_model(source, images, options.conditional.value_or(has_labels), options.seed,
                        job);
}

void Model::save(const std::filesystem::path& folder) const {
  save_weights(folder, ModelInternals::current_spec(*this), parameters());
}

void Model::save(const std::filesystem::path& folder, const Diffusion& trained_for) const {
  trained_for.check();
  ModelSpec saved = ModelInternals::current_spec(*this);
  const int needed = 2 * saved.noised_shape().channels;
  DDPM_REQUIRE(trained_for.variance != Variance::learned || saved.network.output_channels == needed,
               "save: a learned variance needs {} output channels, and this network has {}", needed,
               saved.network.output_channels);
  saved.scheduler = scheduler_for(trained_for, saved.scheduler.sampling);
  if (saved.autoencoder) saved.use_autoencoder(saved.autoencoder);
  save_weights(folder, saved, parameters());
}

Denoiser Model::denoiser() const { return ModelDenoiser{*this, &state_->network}; }

Parameters& Model::parameters() const { return *state_->parameters; }

const Diffusion& Model::diffusion() const { return spec().scheduler.diffusion; }

SamplerOptions Model::sampler_defaults(std::optional<int> steps) const {
  SamplerOptions options = spec().scheduler.sampling;
  options.no_label = spec().no_label();
  options.condition_channels = spec().conditions.channels();
  options.steps = steps;
  return suited_to_steps(diffusion(), options);
}

ImageShape Model::image_shape() const { return spec().noised_shape(); }

ImageShape Model::picture_shape() const { return spec().picture_shape(); }

std::vector<std::string> Model::class_names() const {
  std::vector<std::string> names = spec().class_names;
  while (std::ssize(names) < spec().class_count()) names.push_back(std::to_string(names.size()));
  return names;
}

const ModelSpec& Model::spec() const { return state_->spec; }

void save_model(const Path& folder, const Parameters& parameters, const Diffusion& diffusion) {
  diffusion.check();
  ModelSpec spec;
  spec.network.architecture = kBareDenoiser;
  spec.scheduler = scheduler_for(diffusion);
  save_weights(folder, spec, parameters);
}

Diffusion load_model(const Path& folder, Parameters& parameters) {
  DDPM_REQUIRE(std::filesystem::exists(folder), "{} does not exist", shown(folder));
  PipelineFolder stored(folder, Job(), Weights::ema, /*needs_architecture=*/false);
  parameters.assign(stored.read_weights(parameters));
  return stored.spec().scheduler.diffusion;
}

Model ModelInternals::around(const Denoiser& denoiser, Parameters& parameters,
                             const ModelSpec& spec) {
  const auto state = std::make_shared<Model::State>();
  state->spec = spec;
  state->parameters = &parameters;
  state->network = denoiser;
  return Model(state);
}

std::optional<Model> ModelInternals::behind(const Denoiser& denoiser,
                                            const Parameters& parameters) {
  const auto* own = denoiser.target<ModelDenoiser>();
  if (!own || &own->model.parameters() != &parameters) return std::nullopt;
  return own->model;
}

void ModelInternals::set_spec(const Model& model, const ModelSpec& spec) {
  model.state_->spec = spec;
  if (spec.training) model.state_->recorded_checksum = checksum_of_weights(model);
}

ModelSpec ModelInternals::current_spec(const Model& model) {
  ModelSpec spec = model.spec();
  const std::optional<uint32_t> recorded = model.state_->recorded_checksum;
  if (spec.training && recorded && *recorded != checksum_of_weights(model))
    spec.training->is_complete = false;
  return spec;
}

}  // namespace ddpm
