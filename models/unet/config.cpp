#include "models/unet/config.h"

#include "kernels/core/check.h"
#include "models/network/network_config.h"

namespace ddpm {

std::vector<UNetLevel> default_unet_levels() {
  return {{224}, {448, true, true}, {672, true, true}, {896, true, true}};
}

void UNetConfig::check() const {
  for (size_t i = 0; i < levels.size(); ++i) {
    const UNetLevel& level = levels[i];
    DDPM_REQUIRE(level.width % groups == 0, "norm_num_groups {} does not divide the width {}",
                 groups, level.width);
    const bool in_middle = i + 1 == levels.size() && has_mid_block && mid_attention;
    DDPM_REQUIRE(!(level.attention_down || level.attention_up || in_middle) ||
                     head_width.value_or(1) <= level.width,
                 "attention_head_dim {} is above the width {}", head_width.value_or(1),
                 level.width);
    DDPM_REQUIRE(!in_middle || level.width % mid_attention_groups.value_or(1) == 0,
                 "attn_norm_num_groups {} does not divide the width {}",
                 mid_attention_groups.value_or(1), level.width);
  }
  const int frequencies = levels[0].width / 2;
  DDPM_REQUIRE(frequencies >= 1 && frequency_shift < frequencies,
               "the first width {} is too small for a time embedding with freq_shift {}",
               levels[0].width, frequency_shift);
  check_output_channels(in_channels, out_channels, "the U-Net");
}

}  // namespace ddpm
