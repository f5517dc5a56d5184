// The U-Net of Ho et al. 2020. It computes what diffusers' UNet2DModel computes.
#pragma once

#include <optional>
#include <vector>

#include "models/diffusion/denoiser.h"
#include "models/unet/blocks.h"

namespace ddpm {

class UNet {
 public:
  // Adds its parameters, in the order of the forward pass, and gives them no values yet.
  UNet(Parameters& parameters, const UNetConfig& config, Initialisation initialisation);

  Tensor operator()(const DenoiserInput& input) const;

 private:
  struct Layer {
    ResBlock res_block;
    std::optional<AttentionBlock> attention;
  };
  struct Level {
    std::vector<Layer> layers;
    std::optional<Resampler> resampler;
  };

  explicit UNet(UNetBuilder builder);
  static std::vector<Level> make_down_path(UNetBuilder& builder);
  static std::vector<Layer> make_middle(UNetBuilder& builder);
  static std::vector<Level> make_up_path(UNetBuilder& builder);

  Tensor project_time(const DenoiserInput& input) const;

  UNetConfig config_;
  Linear time_in_, time_out_;
  std::optional<Embedding> label_embedding_;
  Conv2d conv_in_;
  std::vector<Level> down_;
  std::vector<Layer> middle_;
  std::vector<Level> up_;
  GroupNorm norm_out_;
  Conv2d conv_out_;
  std::vector<AttentionWeights> single_heads_;
  Linear time_projections_;
};

}  // namespace ddpm
