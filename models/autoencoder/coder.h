// Taking any number of pictures of one size through one half of an autoencoder, in bounded memory.
#pragma once

#include <span>

#include "engine/program.h"
#include "models/autoencoder/autoencoder.h"

namespace ddpm {

// A side longer than this is cut into tiles of half that, whose overlaps are blended.
constexpr int kLongestWholeSide = 1024;

class Coder {
 public:
  enum class Direction { encode, decode };

  // It only plans, on the current device. The weights are read when they are first needed.
  Coder(std::shared_ptr<const Autoencoder> autoencoder, Direction direction, ImageShape picture,
        int64_t most_images, int longest_whole_side = kLongestWholeSide);

  int64_t batch() const { return input_.dim(0); }
  // Of one batch, or of one tile.
  Program& program() { return program_.value(); }
  int64_t parameter_count() const { return parameters_->count(); }

  // Latents are in a model's scale. Each encoded pixel has their means, and then their deviations.
  std::vector<float> operator()(std::span<const float> images);
  // Of an encoder.
  std::vector<float> means(std::span<const float> pictures);

 private:
  void record();
  void load_weights();
  std::vector<float> nearest_codes(std::vector<float> latents) const;
  std::vector<float> run_batches(std::span<const float> tiles);
  std::vector<float> run_in_tiles(std::span<const float> image);

  std::shared_ptr<const Autoencoder> autoencoder_;
  bool encodes_, has_weights_ = false;
  ImageShape latent_, tile_;  // the second in a latent's pixels too
  std::unique_ptr<Parameters> parameters_ = std::make_unique<Parameters>();
  Tensor input_, output_;
  std::vector<float> codes_;
  std::optional<Program> program_;
};

}  // namespace ddpm
