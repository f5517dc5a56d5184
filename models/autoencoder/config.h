// The shape of an autoencoder: diffusers' AutoencoderKL, or its VQModel.
#pragma once

#include "engine/image_shape.h"
#include "engine/io/config_reader.h"

namespace ddpm {

struct AutoencoderConfig {
  struct Level {
    int width;
    bool attention_down, attention_up;
  };

  std::optional<int> codes;  // of a VQModel, which decodes the nearest of them
  int picture_channels;
  int inner_channels;   // that the encoder ends with, and the decoder starts from
  int latent_channels;  // that a diffusion model sees
  std::vector<Level> levels;
  int layers_per_block, groups;
  bool mid_attention, has_quant_conv, has_post_quant_conv;
  double scale;  // a model's latents are this many times the encoder's

  // Of a picture's sides to its latent's.
  int downscale() const { return 1 << (levels.size() - 1); }
  ImageShape latent_shape(ImageShape picture) const {
    return {picture.height / downscale(), picture.width / downscale(), latent_channels};
  }
  ImageShape picture_shape(ImageShape latent) const {
    return {latent.height * downscale(), latent.width * downscale(), picture_channels};
  }
};

// Whether this is the name of a class that `read_autoencoder_config` reads.
bool is_autoencoder_class(const Json& name);

AutoencoderConfig read_autoencoder_config(const Json& json, const std::string& source,
                                          const OnNotice& on_notice);

}  // namespace ddpm
