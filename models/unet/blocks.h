// The parts of the U-Net. Parameter names are diffusers'.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/nn.h"
#include "engine/ops/merged_attention.h"
#include "models/unet/config.h"

namespace ddpm {

enum class Initialisation {
  pytorch,
  ho,  // Glorot's, with the last layer of every branch nearly zero
};

// What every block needs while the network is being made.
struct UNetBuilder {
  Parameters& parameters;
  const UNetConfig& config;
  LayerInit usual, last;
  bool has_time = true;  // an autoencoder's blocks have none
  // Each residual block's projection of the time embedding. They are all computed by one product.
  std::vector<Linear::Part> time_projections = {};
  int64_t time_columns = 0;
  // The attention layers with one head. A GPU merges all of their projections in one launch.
  std::vector<AttentionWeights> single_heads = {};

  UNetBuilder(Parameters& into, const UNetConfig& shape, Initialisation initialisation);
  GroupNorm norm(const std::string& name, int channels, int groups) const;
  // Reserves `width` columns of the time projection, and returns the index of the first.
  int64_t add_time_projection(const std::string& name, int width);
};

// What every block needs during one forward pass.
struct Conditioning {
  Tensor time;  // [batch, UNetBuilder::time_columns]
  Randomness randomness;
  std::vector<MergedProjections> merged = {};  // of UNetBuilder::single_heads, or none
};

enum class Resampling { none, down, up };

class ResBlock {
 public:
  ResBlock(UNetBuilder& builder, const std::string& name, int inputs, int outputs,
           Resampling resampling = Resampling::none);
  Tensor operator()(const Joined& x, Conditioning& conditioning) const;

 private:
  GroupNorm norm1_;
  Conv2d conv1_;
  GroupNorm norm2_;
  Conv2d conv2_;
  std::optional<Conv2d> shortcut_;
  std::optional<int64_t> time_column_;
  bool scale_shift_;
  float dropout_;
  Resampling resampling_;
};

class AttentionBlock {
 public:
  // Without `groups` there is no norm.
  AttentionBlock(UNetBuilder& builder, const std::string& name, int channels,
                 std::optional<int> groups);
  Tensor operator()(const Tensor& x, const Conditioning& conditioning) const;

 private:
  int head_width_, heads_;
  std::optional<GroupNorm> norm_;
  Linear qkv_, out_;
  size_t merged_index_;
};

// Halves or doubles the resolution, by a convolution or by a residual block.
class Resampler {
 public:
  Resampler(UNetBuilder& builder, const std::string& name, int channels, Resampling direction,
            bool as_res_block);
  Tensor operator()(const Tensor& x, Conditioning& conditioning) const;

 private:
  Resampling direction_;
  int pad_before_;
  std::optional<Conv2d> conv_;
  std::optional<ResBlock> block_;
};

// diffusers has renamed the projections of attention. This returns a stored tensor's current name.
std::string current_tensor_name(std::string name);

}  // namespace ddpm
