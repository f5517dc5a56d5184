// A network with the diffusion that it serves, as a diffusers pipeline folder holds them.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/data/dataset.h"
#include "models/diffusion/sampler.h"
#include "models/network/architecture.h"

namespace ddpm {

struct ModelSpec;

// Call it before any model of that kind is made or loaded, and before other threads use the
// library.
void register_architecture(Architecture architecture);

// Of a checkpoint: the moving average, or the weights that are being trained.
enum class Weights { ema, raw };

struct ModelOptions {
  // Whether it takes the data's labels. Default: only if the model and the data both have some.
  std::optional<bool> conditional = std::nullopt;
  uint64_t seed = 0;                                  // of the weights that are new
  std::optional<Diffusion> diffusion = std::nullopt;  // default: the preset's, or the model's
  std::function<void(const std::string&)> on_notice = nullptr;
  // To train on its latents: a folder, or a name on the hub. A trained model brings its own.
  std::string autoencoder = std::string();
};

// It lives on the device that was current when it was made. Copies share the weights.
class Model {
 public:
  // From a pipeline folder, flat or nested, a training run's folder or checkpoint, or OWNER/NAME on
  // the Hugging Face hub. `on_notice` hears what is odd but stops nothing.
  static Model load(const std::filesystem::path& folder,
                    const std::function<void(const std::string&)>& on_notice = {},
                    Weights weights = Weights::ema);
  // A preset, such as tiny or cifar10, for images of this shape, freshly initialised.
  static Model from_preset(const std::string& name, ImageShape shape, uint64_t seed = 0);
  // A model to train on these images. `name` is a preset or a config.json for a new one, or
  // whatever `load` takes for one to fine-tune, whose classes keep their rows by name. It takes
  // the images' condition and numbers, and keeps their units.
  static Model for_data(const std::string& name, const Dataset& images,
                        const ModelOptions& options = ModelOptions());
  // For the library's own use; the weights start at zero.
  explicit Model(const ModelSpec& spec);

  // Writes a nested pipeline folder, with `diffusion()`. Each file appears whole or not at all.
  void save(const std::filesystem::path& folder) const;
  // For weights that have been trained for another diffusion than that.
  void save(const std::filesystem::path& folder, const Diffusion& trained_for) const;

  Denoiser denoiser() const;
  Parameters& parameters() const;
  const Diffusion& diffusion() const;
  // The sampler, spacing and clipping that the folder asks for, and the row for "no label".
  // With `steps`, the sampler and spacing are ones that suit that many.
  SamplerOptions sampler_defaults(std::optional<int> steps = std::nullopt) const;
  // Of x_t. Height and width are 0 if the folder does not give them.
  ImageShape image_shape() const;
  // Of its data and its samples, which for a latent model is another.
  ImageShape picture_shape() const;
  // Empty if it takes no labels.
  std::vector<std::string> class_names() const;
  const ModelSpec& spec() const;

 private:
  friend struct ModelInternals;
  struct State;
  explicit Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// The same folder, for a network that has no architecture. `load_model` takes whatever Model::load
// does, but for the hub, and returns the diffusion.
void save_model(const std::filesystem::path& folder, const Parameters& parameters,
                const Diffusion& diffusion);
Diffusion load_model(const std::filesystem::path& folder, Parameters& parameters);

}  // namespace ddpm
