#include "models/autoencoder/config.h"

#include "kernels/core/check.h"
#include "models/network/network_config.h"

namespace ddpm {
namespace {

constexpr size_t kMostAutoencoderLevels = 8;

// For each block, in the file's order.
std::vector<bool> blocks_with_attention(ConfigReader& in, const std::string& key,
                                        const std::string& plain, size_t levels) {
  std::vector<Json> types = in.list(key, kMostAutoencoderLevels);
  if (types.empty()) types.emplace_back(plain);
  if (types.size() != levels)
    in.refuse(key, types, fmt::format("a list of {} blocks, as block_out_channels is", levels));
  std::vector<bool> attention;
  for (const Json& type : types) {
    if (type != plain && type != "Attn" + plain)
      in.refuse(key, type, fmt::format("one of those supported: {0} or Attn{0}", plain));
    attention.push_back(type != plain);
  }
  return attention;
}

}  // namespace

bool is_autoencoder_class(const Json& name) { return name == "AutoencoderKL" || name == "VQModel"; }

AutoencoderConfig read_autoencoder_config(const Json& json, const std::string& source,
                                          const OnNotice& on_notice) {
  ConfigReader in(json, source);
  const bool quantises = in.choice("_class_name", {"AutoencoderKL", "VQModel"}) == 1;
  in.choice("act_fn", {"silu", "swish"});
  in.choice("norm_type", {"group"});
  // diffusers' pipelines for these models do not read them either.
  for (const char* key : {"sample_size", "force_upcast", "shift_factor", "latents_mean",
                          "latents_std", "lookup_from_codebook"}) {
    in.find(key);
  }

  AutoencoderConfig c = {};
  c.picture_channels = in.integer("in_channels", 3, 1, kMostWidth);
  DDPM_REQUIRE(in.integer("out_channels", 3, 1, kMostWidth) == c.picture_channels,
               "{}: out_channels must equal in_channels", source);
  c.inner_channels = c.latent_channels = in.integer("latent_channels", quantises ? 3 : 4, 1, 1024);
  if (quantises) {
    c.codes = in.integer("num_vq_embeddings", 256, 1, 1 << 20);
    c.latent_channels = in.optional_integer("vq_embed_dim", 1, 1024).value_or(c.inner_channels);
  }
  c.layers_per_block = in.integer("layers_per_block", 1, 1, 32);
  c.groups = in.integer("norm_num_groups", 32, 1, kMostWidth);
  c.mid_attention = in.flag("mid_block_add_attention", true);
  c.has_quant_conv = quantises || in.flag("use_quant_conv", true);
  c.has_post_quant_conv = quantises || in.flag("use_post_quant_conv", true);
  c.scale = in.number("scaling_factor", 0.18215, 1e-9, 1e9);

  std::vector<Json> widths = in.list("block_out_channels", kMostAutoencoderLevels);
  if (widths.empty()) widths.emplace_back(64);
  const size_t count = widths.size();
  const auto down = blocks_with_attention(in, "down_block_types", "DownEncoderBlock2D", count),
             up = blocks_with_attention(in, "up_block_types", "UpDecoderBlock2D", count);
  for (size_t i = 0; i < count; ++i) {
    const int width = in.as_integer("block_out_channels", widths[i], 1, kMostWidth);
    DDPM_REQUIRE(width % c.groups == 0, "{}: norm_num_groups {} does not divide the width {}",
                 source, c.groups, width);
    c.levels.push_back({width, down[i], up[count - 1 - i]});
  }
  in.report_unknown_keys(on_notice);
  return c;
}

}  // namespace ddpm
