// Sampling: Algorithm 2 of Ho et al. 2020, DDIM, DPM-Solver++ and Euler, for any denoiser.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/image_shape.h"
#include "engine/program.h"
#include "models/diffusion/denoiser.h"

namespace ddpm {

enum class SamplerKind {
  ddpm,        // ancestral sampling
  ddim,        // Song et al. 2021
  dpm_solver,  // DPM-Solver++ (2M), Lu et al. 2022
  euler,       // for a flow. Unless the spacing is trailing, its times are diffusers'.
};

enum class Spacing { leading, linspace, trailing, quadratic };

enum class Clip {
  none,
  x0,        // clamp the predicted image, and keep the noise estimate from before
  rederive,  // clamp it, and recompute the noise from the result
};

struct SamplerOptions {
  SamplerKind kind = SamplerKind::ddpm;
  // Default: every timestep for ddpm, 50 for ddim and euler, 20 for dpm_solver.
  std::optional<int> steps = {};
  Spacing spacing = Spacing::leading;
  int steps_offset = 0;                   // added to leading timesteps
  double eta = 0;                         // ddim: from 0 (no fresh noise) to 1 (as ddpm)
  std::optional<Variance> variance = {};  // ddpm; default: the diffusion's
  bool end_at_image = true;               // ddim; false ends at t = 0 instead

  Clip clip = Clip::none;
  double clip_range = 1;
  // Above 0, clipping is dynamic: to this quantile of |x0|, kept in [1, threshold_most].
  double threshold_ratio = 0, threshold_most = 1;

  // Classifier-free guidance: prediction = unlabelled + guidance·(labelled − unlabelled).
  double guidance = 1;
  int no_label = 0;

  // Editing. `image` is noised to this fraction of the steps, and only those run. It is one
  // image, or one for each of the batch.
  std::vector<float> image = {};
  double strength = 1;
  // Inpainting: shaped as `image`, 1 where to generate and 0 where to keep the image.
  std::vector<float> mask = {};

  // Runs ddim with η = 0 backwards, from an image to the noise that generates it.
  bool invert = false;
  uint64_t seed = 0;

  // RePaint (Lugmayr et al. 2022), for inpainting: each run of `jump` steps but the first is done
  // this many times, with its noise added back in between. Default: a fifth of the steps, up to 10.
  int resample = 1;
  std::optional<int> jump = {};

  // The denoiser reads this many channels after x_t's own. They are zero until `set_condition`.
  int condition_channels = 0;
  // Which inputs the unconditional half of guidance drops. The others are kept.
  bool drops_labels = true, drops_condition = true;
};

// Exactly `steps` strictly falling timesteps in [0, timesteps).
std::vector<int> spaced_timesteps(int timesteps, int steps, Spacing spacing, int steps_offset = 0);

// One reverse step, recorded once and replayed. Batches are [batch, height, width, channels].
// Image i's noise depends on the seed and i alone. Work that depends only on Parameters runs at
// the start of each `draw`, so change Parameters between calls and not during one.
class Sampler {
 public:
  // Called after each step with the number of steps done. It may call `state`.
  using OnStep = std::function<void(int)>;

  Sampler(const Denoiser& denoiser, const Diffusion& diffusion, ImageShape shape, int batch,
          const SamplerOptions& options = {}, bool with_labels = false);
  Sampler(Sampler&&) noexcept;
  Sampler& operator=(Sampler&&) noexcept;
  ~Sampler();

  int steps() const;
  // One for each image of the batch, until set again.
  void set_labels(const std::vector<int32_t>& labels);
  // [batch, height, width, condition_channels], for later calls of `draw`.
  void set_condition(std::vector<float> condition);
  // Replaces the options' image and mask by others of the same sizes.
  void set_image(std::vector<float> image, const std::vector<float>& mask = {});

  // The images numbered from `first_image`, neither clamped nor rounded.
  std::vector<float> draw(int64_t first_image = 0, const OnStep& on_step = {});
  // The same from a given starting point.
  std::vector<float> draw_from(const std::vector<float>& start, int64_t first_image = 0,
                               const OnStep& on_step = {});
  // Where `draw` starts: noise, or the options' image with noise added.
  std::vector<float> starting_point(int64_t first_image) const;

  // To run the steps yourself: `restart`, then run `program` at most `steps` times.
  void restart(const std::vector<float>& start, int64_t first_image = 0);
  Program& program();
  std::vector<float> state() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ddpm
