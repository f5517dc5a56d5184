#include "models/model_source.h"

#include "engine/describe_bytes.h"
#include "engine/io/text.h"
#include "kernels/core/option_name.h"
#include "models/architectures.h"
#include "models/fine_tune.h"
#include "models/job/batch_fit.h"
#include "models/model_internals.h"

namespace ddpm {
namespace {

// The trainer checks all else, but by then the weights have been allocated.
void check_weights_fit(const Model& model, const Job& job) {
  constexpr double kCopies = 2;  // one of them on the way to the device
  const auto bytes = static_cast<double>(model.parameters().flat_size() * sizeof(float));
  const auto available = static_cast<double>(memory_for_rank(job));
  DDPM_REQUIRE_OPTIONS(kCopies * bytes <= available,
                       "this model's weights alone take {}, and {} is free: use a smaller `model`",
                       describe_bytes(bytes), describe_bytes(available));
}

}  // namespace

ModelSource find_model(const std::string& name, const Job& job, Weights weights) {
  std::error_code missing;
  const bool is_folder = std::filesystem::is_directory(name, missing);
  ModelSource source;
  if (const Preset* preset = find_preset(name)) {
    if (is_folder && !std::filesystem::is_empty(name, missing)) {
      job.notice(option_message(
          "`model = {0}` is the preset, with fresh weights; ./{0} means the folder", name));
    }
    source.preset = preset;
    source.spec.network = preset->network;
    source.spec.scheduler.diffusion.variance = preset->variance;
  } else if (is_folder || names_checkpoint(name) ||
             (names_hub_model(name) && !name.ends_with(".json"))) {
    source.trained = std::make_shared<PipelineFolder>(name, job, weights);
    source.spec = source.trained->spec();
  } else {
    DDPM_REQUIRE_OPTIONS(
        std::filesystem::exists(name, missing),
        "`model = {}` is not a preset ({}), a config.json or a model folder: it does not exist",
        name, preset_names());
    const NetworkConfig network = read_network_config(read_json(name), name, job.notice);
    require_architecture(network, name);
    source.spec.network = network;
    if (network.output_channels > network.image.channels)
      source.spec.scheduler.diffusion.variance = Variance::learned;
  }
  return source;
}

void add_autoencoder(ModelSource& source, const std::string& name, const Job& job) {
  const auto autoencoder = Autoencoder::open(name, job);
  const ModelSpec& spec = source.spec;
  const bool is_its_own = spec.autoencoder ? spec.autoencoder->digest() == autoencoder->digest()
                                           : !spec.absent_autoencoder.empty();
  DDPM_REQUIRE_OPTIONS(!source.trained || is_its_own,
                       "{} was not trained on the latents of this `autoencoder`: leave that out",
                       printable(source.trained->name()));
  source.spec.use_autoencoder(autoencoder);
}

Model starting_model(const ModelSource& source, const Dataset& images, bool conditional,
                     uint64_t seed, const Job& job) {
  ModelSpec spec = source.spec;
  spec.check_kind_of_data(images);
  spec.fit_to_data(images);
  const int before = source.spec.noised_shape().channels, now = spec.noised_shape().channels;
  const int outputs_before = source.spec.network.output_channels,
            outputs = spec.network.output_channels;
  DDPM_REQUIRE_OPTIONS(
      !source.trained || (now == before && outputs == outputs_before),
      "{} maps {} channels to {}, but this `channels` and `variance` need {} to {}",
      source.trained->name(), before, outputs_before, now, outputs);
  spec.warn_of_other_units(images, job.notice);
  DDPM_REQUIRE(!conditional || !images.labels.empty(),
               "training on labels needs data that has them, such as a sub-folder for each class, "
               "and {} has none{}",
               images.request ? shown(images.request->path) : "this data",
               images.why_no_labels.empty() ? "" : ": " + images.why_no_labels);
  spec.fit_to_classes(conditional ? images.class_names : std::vector<std::string>());

  Model model(spec);
  check_weights_fit(model, job);
  if (source.trained) {
    take_trained_weights(model, *source.trained, source.spec, seed, job.notice);
    const auto& record = source.trained->spec().training;
    if (spec.training) spec.training->is_complete &= record && record->is_complete;
  } else {
    model.parameters().initialize(seed);
    spec.training = TrainingRecord{.is_complete = true};
  }
  ModelInternals::set_spec(model, spec);
  return model;
}

}  // namespace ddpm
