#include "models/unet/architecture.h"

#include "models/network/network_config.h"
#include "models/unet/config_json.h"
#include "models/unet/unet.h"

namespace ddpm {
namespace {

UNetConfig unet_config_of(const NetworkConfig& network) {
  return read_unet_config(network_config_json(network), "the U-Net's config", nullptr);
}

// `attention_level` is −1 for none but the middle's.
UNetConfig plain_unet(int channels, const std::vector<int>& widths, int attention_level) {
  UNetConfig unet;
  unet.in_channels = unet.out_channels = channels;
  unet.head_width = std::nullopt;
  unet.levels.clear();
  for (int i = 0; i < std::ssize(widths); ++i) {
    unet.levels.push_back({widths[i], i == attention_level, i == attention_level});
  }
  return unet;
}

NetworkConfig at_size(int size, const UNetConfig& unet) {
  NetworkConfig network = network_config_from(unet_config_json(unet), "a preset");
  network.image.height = network.image.width = size;
  return network;
}

NetworkConfig tiny_unet() {
  UNetConfig unet = plain_unet(1, {32, 64, 64}, -1);
  unet.layers_per_block = 1;
  unet.groups = 8;
  return at_size(28, unet);
}

// The settings in which Ho's TensorFlow model differs from diffusers' defaults.
NetworkConfig ho_unet(int size, const std::vector<int>& widths, int attention_level,
                      double dropout) {
  UNetConfig unet = plain_unet(3, widths, attention_level);
  unet.downsample_padding = 0;
  unet.cosines_first = false;
  unet.frequency_shift = 1;
  unet.norm_epsilon = 1e-6;
  unet.dropout = dropout;
  NetworkConfig network = at_size(size, unet);
  network.starts_near_zero = true;
  return network;
}

std::vector<Preset> unet_presets() {
  std::vector<Preset> presets;
  presets.push_back({"tiny", tiny_unet(),
                     R"(recipe = "fast"
                        steps = 2000
                        batch = 32
                        lr = 1e-3
                        muon-lr = 0.01)",
                     R"(steps = 650
                        lr = 3e-3
                        warmup = 50)"});
  presets.push_back({"small", at_size(28, plain_unet(1, {64, 128, 128}, 1)),
                     R"(steps = 20_000
                        batch = 128
                        lr = 5e-4
                        muon-lr = 5e-3)",
                     R"(steps = 6000
                        lr = 1e-3
                        weight-decay = 0.01)"});
  presets.push_back({"cifar10", ho_unet(32, {128, 256, 256, 256}, 1, 0.1),
                     R"(steps = 800_000
                        batch = 128
                        lr = 2e-4
                        muon-lr = 1e-3
                        warmup = 5000
                        flip = true)",
                     R"(steps = 250_000
                        lr = 4e-4
                        warmup = 1000
                        weight-decay = 0.01)",
                     Variance::large});
  presets.push_back({"celebahq256", ho_unet(256, {128, 128, 256, 256, 512, 512}, 4, 0),
                     R"(steps = 500_000
                        batch = 64
                        lr = 2e-5
                        muon-lr = 5e-4
                        warmup = 5000
                        flip = true)",
                     R"(steps = 160_000
                        lr = 1e-4
                        warmup = 1000
                        weight-decay = 0.01
                        log-sigma-mean = 0
                        log-sigma-std = 1.6)"});
  return presets;
}

}  // namespace

Architecture unet_architecture() {
  const auto build = [](Parameters& parameters, const NetworkConfig& network) -> Denoiser {
    return UNet(parameters, unet_config_of(network),
                network.starts_near_zero ? Initialisation::ho : Initialisation::pytorch);
  };
  const auto complete = [](const std::string& text, const std::string& source,
                           const OnNotice& on_notice) {
    return to_text(unet_config_json(read_unet_config(parse_json(text, source), source, on_notice)));
  };
  return {
      .name = "UNet2DModel",
      .build = build,
      .presets = unet_presets(),
      .side_multiple = [](const auto& network) { return unet_config_of(network).side_multiple(); },
      .outer_layers = {"conv_in.", "conv_out.", "class_embedding."},
      .label_table = "class_embedding.weight",
      .label_bias = "time_embedding.linear_2.bias",
      .input_weight = "conv_in.weight",
      .component = "unet",
      .library = "diffusers",
      .complete_config = complete,
      .parameter_name = current_tensor_name};
}

}  // namespace ddpm
