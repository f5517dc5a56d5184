#include "models/presets.h"

#include "kernels/core/check.h"
#include "models/unet/config_json.h"

namespace ddpm {
namespace {

// `attention_level` is −1 for none but the middle's.
ModelSpec plain_unet(int size, int channels, const std::vector<int>& widths, int attention_level) {
  ModelSpec spec;
  UNetConfig& unet = spec.unet;
  unet.height = unet.width = size;
  unet.in_channels = unet.out_channels = channels;
  unet.head_width = std::nullopt;
  unet.levels.clear();
  for (int i = 0; i < std::ssize(widths); ++i) {
    unet.levels.push_back({widths[i], i == attention_level, i == attention_level});
  }
  return spec;
}

// The settings in which Ho's TensorFlow model differs from diffusers' defaults.
ModelSpec ho_unet(int size, const std::vector<int>& widths, int attention_level) {
  ModelSpec spec = plain_unet(size, 3, widths, attention_level);
  spec.unet.downsample_padding = 0;
  spec.unet.cosines_first = false;
  spec.unet.frequency_shift = 1;
  spec.unet.norm_epsilon = 1e-6;
  spec.initialisation = Initialisation::ho;
  return spec;
}

}  // namespace

std::optional<Preset> find_preset(const std::string& name) {
  if (name == "tiny") {
    ModelSpec spec = plain_unet(28, 1, {32, 64, 64}, -1);
    spec.unet.layers_per_block = 1;
    spec.unet.groups = 8;
    return Preset{spec,
                  {.steps = 2000, .batch = 32, .learning_rate = 1e-3},
                  nullptr,
                  FastRecipe{.steps = 650, .learning_rate = 3e-3, .muon_rate = 0.01, .warmup = 50}};
  }
  if (name == "small") {
    return Preset{
        plain_unet(28, 1, {64, 128, 128}, 1),
        {.steps = 20'000, .batch = 128, .learning_rate = 5e-4},
        nullptr,
        FastRecipe{.steps = 6000, .learning_rate = 1e-3, .muon_rate = 5e-3, .weight_decay = 0.01}};
  }
  if (name == "cifar10") {
    ModelSpec spec = ho_unet(32, {128, 256, 256, 256}, 1);
    spec.unet.dropout = 0.1;
    spec.scheduler.diffusion.variance = Variance::large;
    return Preset{
        spec,
        {.steps = 800'000, .batch = 128, .learning_rate = 2e-4, .warmup = 5000, .flip = true},
        nullptr,
        FastRecipe{.steps = 250'000,
                   .learning_rate = 4e-4,
                   .muon_rate = 1e-3,
                   .weight_decay = 0.01,
                   .warmup = 1000}};
  }
  if (name == "celebahq256") {
    return Preset{
        ho_unet(256, {128, 128, 256, 256, 512, 512}, 4),
        {.steps = 500'000, .batch = 64, .learning_rate = 2e-5, .warmup = 5000, .flip = true},
        nullptr,
        FastRecipe{.steps = 160'000,
                   .learning_rate = 1e-4,
                   .muon_rate = 5e-4,
                   .weight_decay = 0.01,
                   .warmup = 1000,
                   .log_sigma = {0, 1.6}}};
  }
  return std::nullopt;
}

Preset describe_model(const std::string& name_or_path, const OnNotice& on_notice,
                      const OnDownload& on_download, Weights weights) {
  std::error_code missing;
  const bool is_folder = std::filesystem::is_directory(name_or_path, missing);
  if (const auto preset = find_preset(name_or_path)) {
    if (is_folder && !std::filesystem::is_empty(name_or_path, missing) && on_notice) {
      on_notice(fmt::format("--model {0} is the preset, with fresh weights; ./{0} means the folder",
                            name_or_path));
    }
    return *preset;
  }
  const bool is_config = name_or_path.ends_with(".json");
  if (is_folder || names_checkpoint(name_or_path) ||
      (names_hub_model(name_or_path) && !is_config)) {
    const auto folder =
        std::make_shared<PipelineFolder>(name_or_path, on_notice, on_download, weights);
    return {folder->spec(), Recipe(), folder};
  }
  DDPM_REQUIRE(
      std::filesystem::exists(name_or_path, missing),
      "--model {} is not a preset ({}), a config.json or a model folder: it does not exist",
      name_or_path, kPresetNames);
  ModelSpec spec;
  spec.unet = read_unet_config(read_json(name_or_path), name_or_path, on_notice);
  if (spec.unet.out_channels != spec.unet.in_channels)
    spec.scheduler.diffusion.variance = Variance::learned;
  return {spec};
}

void fit_to_images(ModelSpec& spec, ImageShape shape) {
  UNetConfig& unet = spec.unet;
  unet.check_image_size(shape.height, shape.width);
  unet.height = shape.height;
  unet.width = shape.width;
  unet.in_channels = shape.channels;
  unet.out_channels =
      shape.channels * (spec.scheduler.diffusion.variance == Variance::learned ? 2 : 1);
}

}  // namespace ddpm
