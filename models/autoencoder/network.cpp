#include "models/autoencoder/network.h"

#include <fmt/core.h>

#include "models/unet/blocks.h"

namespace ddpm {
namespace {

// Layers, each of which takes the result of the one before.
class Chain {
 public:
  Chain(Parameters& parameters, const AutoencoderConfig& config, int channels)
      : builder_(parameters, blocks_, Initialisation::pytorch), channels_(channels) {
    blocks_.groups = config.groups;
    blocks_.norm_epsilon = 1e-6;
    blocks_.head_width = std::nullopt;
    blocks_.downsample_padding = 0;
    builder_.has_time = false;
  }

  void convolution(const std::string& name, int outputs) {
    layers_.emplace_back(
        Conv2d(builder_.parameters, name, std::exchange(channels_, outputs), outputs));
  }

  void pointwise(const std::string& name, int outputs) {
    const Conv2d conv(builder_.parameters, name, std::exchange(channels_, outputs), outputs, 1);
    layers_.emplace_back([conv](const Tensor& x) { return linear(x, conv.weight, conv.bias); });
  }

  void level(const std::string& name, int layers, int width, bool has_attention) {
    for (int k = 0; k < layers; ++k) {
      residual(fmt::format("{}.resnets.{}", name, k), width);
      if (has_attention) attention(fmt::format("{}.attentions.{}", name, k));
    }
  }

  void middle(const std::string& name, bool has_attention) {
    level(name, 1, channels_, has_attention);
    residual(name + ".resnets.1", channels_);
  }

  void resample(const std::string& name, Resampling direction) {
    add(Resampler(builder_, name, channels_, direction, /*as_res_block=*/false));
  }

  void ending(const std::string& name, int outputs) {
    const GroupNorm norm = builder_.norm(name + ".conv_norm_out", channels_, blocks_.groups);
    layers_.emplace_back([norm](const Tensor& x) { return norm(x, {.silu = true}); });
    convolution(name + ".conv_out", outputs);
  }

  AutoencoderHalf whole() const {
    return [layers = layers_](Tensor x) {
      for (const AutoencoderHalf& layer : layers) x = layer(x);
      return x;
    };
  }

 private:
  template <class Block>
  void add(Block block) {
    layers_.emplace_back([block](const Tensor& x) {
      Conditioning none = {};
      return block(x, none);
    });
  }

  void residual(const std::string& name, int width) {
    add(ResBlock(builder_, name, std::exchange(channels_, width), width));
  }
  void attention(const std::string& name) {
    add(AttentionBlock(builder_, name, channels_, blocks_.groups));
  }

  UNetConfig blocks_;
  UNetBuilder builder_;
  int channels_;
  std::vector<AutoencoderHalf> layers_;
};

}  // namespace

AutoencoderHalf build_encoder(Parameters& parameters, const AutoencoderConfig& config) {
  Chain chain(parameters, config, config.picture_channels);
  chain.convolution("encoder.conv_in", config.levels[0].width);
  for (size_t i = 0; i < config.levels.size(); ++i) {
    const std::string name = fmt::format("encoder.down_blocks.{}", i);
    const AutoencoderConfig::Level& level = config.levels[i];
    chain.level(name, config.layers_per_block, level.width, level.attention_down);
    if (i + 1 < config.levels.size()) chain.resample(name + ".downsamplers.0", Resampling::down);
  }
  chain.middle("encoder.mid_block", config.mid_attention);
  const int moments = config.codes ? 1 : 2;
  chain.ending("encoder", moments * config.inner_channels);
  if (config.has_quant_conv) chain.pointwise("quant_conv", moments * config.latent_channels);
  return chain.whole();
}

AutoencoderHalf build_decoder(Parameters& parameters, const AutoencoderConfig& config) {
  Chain chain(parameters, config, config.latent_channels);
  if (config.has_post_quant_conv) chain.pointwise("post_quant_conv", config.inner_channels);
  chain.convolution("decoder.conv_in", config.levels.back().width);
  chain.middle("decoder.mid_block", config.mid_attention);
  for (size_t j = 0; j < config.levels.size(); ++j) {
    const std::string name = fmt::format("decoder.up_blocks.{}", j);
    const AutoencoderConfig::Level& level = config.levels[config.levels.size() - 1 - j];
    chain.level(name, config.layers_per_block + 1, level.width, level.attention_up);
    if (j + 1 < config.levels.size()) chain.resample(name + ".upsamplers.0", Resampling::up);
  }
  chain.ending("decoder", config.picture_channels);
  return chain.whole();
}

}  // namespace ddpm
