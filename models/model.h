// A U-Net with the diffusion that it serves, as a diffusers pipeline folder holds them.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/nn.h"
#include "models/diffusion/sampler.h"

namespace ddpm {

struct ModelSpec;

// Of a checkpoint: the moving average, or the weights that are being trained.
enum class Weights { ema, raw };

// It lives on the device that was current when it was made. Copies share the weights.
class Model {
 public:
  // From a pipeline folder, flat or nested, a training run's folder or checkpoint, or OWNER/NAME on
  // the Hugging Face hub. `on_notice` hears what is odd but stops nothing.
  static Model load(const std::filesystem::path& folder,
                    const std::function<void(const std::string&)>& on_notice = {});
  static Model load(const std::filesystem::path& folder,
                    const std::function<void(const std::string&)>& on_notice, Weights weights);
  // A preset (tiny, small, cifar10 or celebahq256) for images of this shape, freshly initialised.
  static Model from_preset(const std::string& name, ImageShape shape, uint64_t seed = 0);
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
  // Height and width are 0 if the folder does not give them.
  ImageShape image_shape() const;
  // Empty if it takes no labels.
  std::vector<std::string> class_names() const;
  const ModelSpec& spec() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ddpm
