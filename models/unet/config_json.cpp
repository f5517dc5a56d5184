#include "models/unet/config_json.h"

#include "kernels/core/check.h"
#include "models/network/network_config.h"

namespace ddpm {
namespace {

constexpr int kMostLevels = 12, kMostLayers = 32;

// For each block of one side of the U, in the file's order.
std::vector<bool> read_attention(ConfigReader& in, const std::string& key, const std::string& plain,
                                 std::vector<bool> absent, size_t levels) {
  const std::vector<Json> types = in.list(key, kMostLevels);
  std::vector<bool> attention = types.empty() ? std::move(absent) : std::vector<bool>{};
  for (const Json& type : types) {
    std::string name = in.as_text(key, type);
    if (name.starts_with("UNetRes")) name.erase(0, 7);
    if (name != plain && name != "Attn" + plain) {
      in.refuse(key, type, fmt::format("one of those supported: {0} or Attn{0}", plain));
    }
    attention.push_back(name != plain);
  }
  if (attention.size() != levels) {
    in.refuse(key, types, fmt::format("a list of {} blocks, as block_out_channels is", levels));
  }
  return attention;
}

void read_levels(ConfigReader& in, UNetConfig& config) {
  const std::vector<Json> widths = in.list("block_out_channels", kMostLevels);
  if (!widths.empty()) config.levels.clear();
  for (const Json& width : widths) {
    config.levels.push_back({in.as_integer("block_out_channels", width, 1, kMostWidth)});
  }
  const size_t count = config.levels.size();
  const auto down =
      read_attention(in, "down_block_types", "DownBlock2D", {false, true, true, true}, count);
  const auto up =
      read_attention(in, "up_block_types", "UpBlock2D", {true, true, true, false}, count);
  for (size_t i = 0; i < count; ++i) {
    config.levels[i].attention_down = down[i];
    config.levels[i].attention_up = up[count - 1 - i];
  }
}

Json or_null(const std::optional<int>& value) { return value ? Json(*value) : Json(); }

}  // namespace

UNetConfig read_unet_config(const Json& json, const std::string& source,
                            const OnNotice& on_notice) {
  ConfigReader in(json, source);
  in.choice("_class_name", {"UNet2DModel"});
  in.choice("time_embedding_type", {"positional"});
  in.choice("act_fn", {"silu", "swish"});
  if (const Json* type = in.find("class_embed_type"); type && !type->is_null()) {
    in.refuse("class_embed_type", *type, "null, the only kind supported");
  }
  in.find("sample_size");          // any size will do
  in.find("num_train_timesteps");  // only sizes a learned time embedding
  // diffusers' training saves these with the EMA.
  for (const char* key : {"decay", "min_decay", "optimization_step", "update_after_step",
                          "use_ema_warmup", "inv_gamma", "power"}) {
    in.find(key);
  }

  UNetConfig c;
  read_levels(in, c);
  c.in_channels = in.integer("in_channels", c.in_channels, 1, kMostWidth);
  c.out_channels = in.integer("out_channels", c.out_channels, 1, 2 * kMostWidth);
  c.center_input = in.flag("center_input_sample", c.center_input);
  c.layers_per_block = in.integer("layers_per_block", c.layers_per_block, 1, kMostLayers);
  c.has_mid_block = !in.is_null("mid_block_type");
  if (c.has_mid_block) in.choice("mid_block_type", {"UNetMidBlock2D"});
  c.mid_attention = in.flag("add_attention", c.mid_attention);
  c.mid_scale = in.number("mid_block_scale_factor", c.mid_scale, 1e-6, 1e6);
  c.downsample_padding = in.integer("downsample_padding", c.downsample_padding, 0, 1);
  c.resnet_downsample = in.choice("downsample_type", {"conv", "resnet"}) == 1;
  c.resnet_upsample = in.choice("upsample_type", {"conv", "resnet"}) == 1;
  c.time_width = in.optional_integer("time_embedding_dim", 1, 4 * kMostWidth);
  c.frequency_shift = in.number("freq_shift", c.frequency_shift, -kMostWidth, kMostWidth);
  c.cosines_first = in.flag("flip_sin_to_cos", c.cosines_first);
  c.scale_shift = in.choice("resnet_time_scale_shift", {"default", "scale_shift"}) == 1;
  c.classes = in.optional_integer("num_class_embeds", 1, kMostClasses);
  if (in.find("attention_head_dim"))
    c.head_width = in.optional_integer("attention_head_dim", 1, kMostWidth);
  c.groups = in.integer("norm_num_groups", c.groups, 1, kMostWidth);
  c.mid_attention_groups = in.optional_integer("attn_norm_num_groups", 1, kMostWidth);
  c.norm_epsilon = in.number("norm_eps", c.norm_epsilon, 1e-30, 1);
  c.dropout = in.number("dropout", c.dropout, 0, 0.999);
  in.report_unknown_keys(on_notice);
  try {
    c.check();
  } catch (const Error& error) {
    fail("{}: {}", source, error.what());
  }
  return c;
}

Json unet_config_json(const UNetConfig& c) {
  Json widths, down, up = Json::array();
  for (const UNetLevel& level : c.levels) {
    widths.push_back(level.width);
    down.push_back(level.attention_down ? "AttnDownBlock2D" : "DownBlock2D");
    up.insert(up.begin(), level.attention_up ? "AttnUpBlock2D" : "UpBlock2D");
  }
  Json json;
  json["_class_name"] = "UNet2DModel";
  json["in_channels"] = c.in_channels;
  json["out_channels"] = c.out_channels;
  json["center_input_sample"] = c.center_input;
  json["block_out_channels"] = widths;
  json["down_block_types"] = down;
  json["up_block_types"] = up;
  json["layers_per_block"] = c.layers_per_block;
  json["mid_block_type"] = c.has_mid_block ? Json("UNetMidBlock2D") : Json();
  json["add_attention"] = c.mid_attention;
  json["mid_block_scale_factor"] = c.mid_scale;
  json["downsample_padding"] = c.downsample_padding;
  json["downsample_type"] = c.resnet_downsample ? "resnet" : "conv";
  json["upsample_type"] = c.resnet_upsample ? "resnet" : "conv";
  json["time_embedding_type"] = "positional";
  json["time_embedding_dim"] = or_null(c.time_width);
  json["freq_shift"] = c.frequency_shift;
  json["flip_sin_to_cos"] = c.cosines_first;
  json["resnet_time_scale_shift"] = c.scale_shift ? "scale_shift" : "default";
  json["num_class_embeds"] = or_null(c.classes);
  json["attention_head_dim"] = or_null(c.head_width);
  json["norm_num_groups"] = c.groups;
  json["attn_norm_num_groups"] = or_null(c.mid_attention_groups);
  json["norm_eps"] = c.norm_epsilon;
  json["act_fn"] = "silu";
  json["dropout"] = c.dropout;
  return json;
}

}  // namespace ddpm
