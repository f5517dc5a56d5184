#include "models/unet/unet.h"

#include "kernels/core/check.h"
#include "models/network/network_config.h"

namespace ddpm {
namespace {

constexpr int64_t kMostTabulatedValues = 16 << 20;  // a thousand steps of the largest preset fit

}  // namespace

Tensor UNet::operator()(const DenoiserInput& input) const {
  check_image_sides(config_.side_multiple(), static_cast<int>(input.x.dim(1)),
                    static_cast<int>(input.x.dim(2)));
  Conditioning conditioning = {project_time(input), input.randomness};
  conditioning.merged = merge_projections(single_heads_, current_device()->activation_type());
  const auto apply = [&](const Layer& layer, const Joined& x, double divisor = 1) {
    const auto scaled = [&](const Tensor& y) {
      return divisor == 1 ? y : static_cast<float>(1 / divisor) * y;
    };
    const Tensor y = scaled(layer.res_block(x, conditioning));
    return layer.attention ? scaled((*layer.attention)(y, conditioning)) : y;
  };

  Tensor h = config_.center_input ? 2 * input.x + -1 : input.x;
  h = conv_in_(cast(h, current_device()->activation_type()));
  std::vector<Tensor> skips = {h};
  for (const Level& level : down_) {
    for (const Layer& layer : level.layers) skips.push_back(h = apply(layer, h));
    if (level.resampler) skips.push_back(h = (*level.resampler)(h, conditioning));
  }
  for (const Layer& layer : middle_) h = apply(layer, h, config_.mid_scale);
  for (const Level& level : up_) {
    for (const Layer& layer : level.layers) {
      h = apply(layer, {h, skips.back()});
      skips.pop_back();
    }
    if (level.resampler) h = (*level.resampler)(h, conditioning);
  }
  return conv_out_(norm_out_(h, {.silu = true}));
}

// This path stays in fp32: it is only one row per image, and bf16 cannot tell t = 999 from 1000.
Tensor UNet::project_time(const DenoiserInput& input) const {
  DDPM_REQUIRE(label_embedding_.has_value() == static_cast<bool>(input.labels), "this network {}",
               label_embedding_ ? "needs labels" : "takes no labels");
  // When sampling, all timesteps are embedded at once, up to the point where labels enter.
  const int64_t widest =
      std::max<int64_t>(time_projections_.bias.count(), config_.embedding_width());
  const bool tabulates =
      input.has_known_timesteps() && input.known.all.count() * widest <= kMostTabulatedValues;
  const Tensor waves =
      sinusoidal(tabulates ? input.known.all : input.t, config_.levels[0].width,
                 static_cast<float>(config_.frequency_shift), config_.cosines_first);
  const Tensor label = label_embedding_ ? (*label_embedding_)(input.labels) : Tensor{};
  const Tensor hidden = silu(time_in_(waves));
  if (!tabulates) return time_projections_(silu(time_out_(hidden, /*residual=*/label)));
  if (!label) return embedding(time_projections_(silu(time_out_(hidden))), input.known.index);
  return time_projections_(silu(embedding(time_out_(hidden), input.known.index) + label));
}

UNet::UNet(Parameters& parameters, const UNetConfig& config, Initialisation initialisation)
    : UNet(UNetBuilder(parameters, config, initialisation)) {}

UNet::UNet(UNetBuilder b)
    : config_(b.config),
      time_in_(b.parameters, "time_embedding.linear_1", config_.levels[0].width,
               config_.embedding_width(), b.usual),
      time_out_(b.parameters, "time_embedding.linear_2", config_.embedding_width(),
                config_.embedding_width(), b.usual),
      label_embedding_(config_.classes
                           ? std::optional(Embedding(b.parameters, "class_embedding",
                                                     *config_.classes, config_.embedding_width()))
                           : std::nullopt),
      conv_in_(b.parameters, "conv_in", config_.in_channels, config_.levels[0].width, 3, b.usual),
      down_(make_down_path(b)),
      middle_(make_middle(b)),
      up_(make_up_path(b)),
      norm_out_(b.norm("conv_norm_out", config_.levels[0].width, config_.groups)),
      conv_out_(b.parameters, "conv_out", config_.levels[0].width, config_.out_channels, 3, b.last),
      single_heads_(b.single_heads),
      time_projections_(b.parameters, b.time_projections, config_.embedding_width(), b.usual) {}

std::vector<UNet::Level> UNet::make_down_path(UNetBuilder& b) {
  const UNetConfig& config = b.config;
  std::vector<Level> path(config.levels.size());
  int channels = config.levels[0].width;
  for (size_t i = 0; i < path.size(); ++i) {
    const std::string name = fmt::format("down_blocks.{}", i);
    const int width = config.levels[i].width;
    const bool attention = config.levels[i].attention_down;
    for (int k = 0; k < config.layers_per_block; ++k) {
      Layer& layer = path[i].layers.emplace_back(
          Layer{ResBlock(b, fmt::format("{}.resnets.{}", name, k), channels, width)});
      if (attention)
        layer.attention.emplace(b, fmt::format("{}.attentions.{}", name, k), width, config.groups);
      channels = width;
    }
    if (i + 1 == path.size()) break;
    path[i].resampler.emplace(b, name + ".downsamplers.0", width, Resampling::down,
                              attention && config.resnet_downsample);
  }
  return path;
}

std::vector<UNet::Layer> UNet::make_middle(UNetBuilder& b) {
  const UNetConfig& config = b.config;
  if (!config.has_mid_block) return {};
  const int width = config.levels.back().width;
  std::vector<Layer> layers = {{ResBlock(b, "mid_block.resnets.0", width, width)}};
  if (config.mid_attention) {
    // diffusers leaves this one norm out under scale_shift, unless it is asked for.
    std::optional<int> groups = config.mid_attention_groups;
    if (!groups && !config.scale_shift) groups = config.groups;
    layers[0].attention.emplace(b, "mid_block.attentions.0", width, groups);
  }
  layers.push_back({ResBlock(b, "mid_block.resnets.1", width, width)});
  return layers;
}

std::vector<UNet::Level> UNet::make_up_path(UNetBuilder& b) {
  const UNetConfig& config = b.config;
  std::vector<Level> path(config.levels.size());
  int channels = config.levels.back().width;
  for (size_t j = 0; j < path.size(); ++j) {
    const std::string name = fmt::format("up_blocks.{}", j);
    const size_t i = path.size() - 1 - j;
    const int width = config.levels[i].width;
    const bool attention = config.levels[i].attention_up;
    for (int k = 0; k <= config.layers_per_block; ++k) {
      // The last skip is what entered this level on the way down.
      const int skip = k == config.layers_per_block && i > 0 ? config.levels[i - 1].width : width;
      Layer& layer = path[j].layers.emplace_back(
          Layer{ResBlock(b, fmt::format("{}.resnets.{}", name, k), channels + skip, width)});
      if (attention)
        layer.attention.emplace(b, fmt::format("{}.attentions.{}", name, k), width, config.groups);
      channels = width;
    }
    if (i == 0) break;
    path[j].resampler.emplace(b, name + ".upsamplers.0", width, Resampling::up,
                              attention && config.resnet_upsample);
  }
  return path;
}

}  // namespace ddpm
