// The shape of a U-Net. Defaults and meanings are those of diffusers' UNet2DModel.
#pragma once

#include <optional>
#include <vector>

namespace ddpm {

struct UNetLevel {
  int width;
  bool attention_down = false, attention_up = false;
};

// Not a list in place: where g++ 12 inlines that, it takes the list for uninitialised.
std::vector<UNetLevel> default_unet_levels();

struct UNetConfig {
  int in_channels = 3, out_channels = 3;
  bool center_input = false;

  std::vector<UNetLevel> levels = default_unet_levels();  // from the largest maps down
  int layers_per_block = 2;
  bool has_mid_block = true, mid_attention = true;
  double mid_scale = 1;
  int downsample_padding = 1;                               // 0 pads below and right only
  bool resnet_downsample = false, resnet_upsample = false;  // at levels with attention only

  std::optional<int> time_width;  // default: four times the first level's
  double frequency_shift = 0;
  bool cosines_first = true;
  bool scale_shift = false;    // time scales and shifts after the norm, instead of shifting before
  std::optional<int> classes;  // rows of the label table; the last stands for "no label"

  std::optional<int> head_width = 8;  // none: a single head
  int groups = 32;
  std::optional<int> mid_attention_groups;
  double norm_epsilon = 1e-5;
  double dropout = 0;

  // Images are halved at every level but the last.
  int side_multiple() const { return 1 << (levels.size() - 1); }
  int embedding_width() const { return time_width.value_or(4 * levels[0].width); }
  // Refuses a network that cannot be built.
  void check() const;
};

}  // namespace ddpm
