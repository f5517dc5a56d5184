#include "models/dit/architecture.h"

#include "kernels/core/option_name.h"
#include "models/dit/dit.h"
#include "models/network/network_config.h"

namespace ddpm {
namespace {

constexpr const char* kDitClass = "DiTTransformer2DModel";

DitConfig read_dit_config(const Json& json, const std::string& source, const OnNotice& on_notice) {
  ConfigReader in(json, source);
  in.choice("norm_type", {"ada_norm_zero"});
  if (!in.flag("attention_bias", true)) in.refuse("attention_bias", false, "true");
  for (const char* key : {"norm_elementwise_affine", "only_cross_attention",
                          "use_linear_projection", "double_self_attention"}) {
    if (in.flag(key, false)) in.refuse(key, true, "false");
  }
  for (const char* key : {"cross_attention_dim", "num_vector_embeds", "caption_channels"}) {
    if (const Json* value = in.find(key); value && !value->is_null())
      in.refuse(key, *value, "null");
  }
  for (const char* key : {"dropout", "norm_num_groups", "upcast_attention", "attention_type"})
    in.find(key);  // they change no result outside training

  DitConfig c = {};
  c.layers = in.integer("num_layers", 28, 1, 256);
  c.heads = in.integer("num_attention_heads", 16, 1, 128);
  c.head_width = in.integer("attention_head_dim", 72, 1, 512);
  c.patch = in.integer("patch_size", 2, 1, 64);
  c.side = in.integer("sample_size", 32, c.patch, kMostSide);
  c.in_channels = in.integer("in_channels", 4, 1, kMostWidth);
  c.out_channels = in.optional_integer("out_channels", 1, 2 * kMostWidth).value_or(c.in_channels);
  c.classes = in.integer(kClassCountKey, 1000, 0, kMostClasses - 1);
  c.has_exact_gelu = in.choice("activation_fn", {"gelu-approximate", "gelu"}) == 1;
  c.second_norm_epsilon = static_cast<float>(in.number("norm_eps", 1e-5, 1e-30, 1));
  in.report_unknown_keys(on_notice);
  DDPM_REQUIRE(
      c.width() % 4 == 0 && c.width() <= kMostWidth,
      "{}: num_attention_heads times attention_head_dim must divide by 4, and be at most {}",
      source, kMostWidth);
  check_output_channels(c.in_channels, c.out_channels, source);
  return c;
}

std::string complete_dit_config(const std::string& text, const std::string& source,
                                const OnNotice& on_notice) {
  const Json given = parse_json(text, source);
  const DitConfig c = read_dit_config(given, source, on_notice);
  return to_text({{"_class_name", kDitClass},
                  {"num_layers", c.layers},
                  {"num_attention_heads", c.heads},
                  {"attention_head_dim", c.head_width},
                  {"patch_size", c.patch},
                  {"sample_size", c.side},
                  {"in_channels", c.in_channels},
                  {"out_channels", c.out_channels},
                  {kClassCountKey, c.classes},
                  {"activation_fn", c.has_exact_gelu ? "gelu" : "gelu-approximate"},
                  {"norm_eps", given.value("norm_eps", 1e-5)},
                  {"norm_type", "ada_norm_zero"},
                  {"attention_bias", true},
                  {"norm_elementwise_affine", false}});
}

Denoiser build_dit(Parameters& parameters, const NetworkConfig& network) {
  DDPM_REQUIRE_OPTIONS(network.dropout == 0, "a transformer takes no `dropout`");
  DitConfig config = read_dit_config(network_config_json(network), "the transformer's config", {});
  config.starts_at_zero = network.starts_near_zero;
  return Dit(parameters, config);
}

// For the latents of pictures of 256 pixels.
NetworkConfig dit_of(int layers, int heads) {
  const Json json = {{"num_layers", layers},
                     {"num_attention_heads", heads},
                     {"attention_head_dim", 64},
                     {kClassCountKey, 0}};
  const std::string whole = complete_dit_config(to_text(json), "a preset", nullptr);
  NetworkConfig network = network_config_from(parse_json(whole, "a preset"), "a preset");
  network.starts_near_zero = true;
  return network;
}

std::vector<Preset> dit_presets() {
  constexpr const char* kPaper = R"(
      steps = 400_000
      batch = 256
      lr = 1e-4
      warmup = 0
      flip = true)";
  constexpr const char* kFast = R"(
      steps = 130_000
      lr = 3e-4
      warmup = 1000
      weight-decay = 0.01
      log-sigma-mean = 0
      log-sigma-std = 1.2)";
  std::vector<Preset> presets;
  presets.push_back({"dit-tiny", dit_of(6, 3),
                     R"(steps = 6000
                        batch = 64
                        lr = 5e-4
                        muon-lr = 0.01)",
                     R"(steps = 2000
                        lr = 2e-3
                        log-sigma-mean = 0
                        log-sigma-std = 1.2)"});
  presets.push_back({"dit-s", dit_of(12, 6), kPaper, kFast});
  presets.push_back({"dit-b", dit_of(12, 12), kPaper, kFast});
  return presets;
}

}  // namespace

Architecture dit_architecture() {
  return {.name = kDitClass,
          .build = build_dit,
          .presets = dit_presets(),
          .side_multiple = [](const auto& network) { return network.integer("patch_size", 1, 64); },
          .needs_square_images = true,
          .outer_layers = {"pos_embed.", "proj_out_2."},
          .label_table = "class_embedder.embedding_table.weight",
          .reads_table_without_labels = true,
          .input_weight = "pos_embed.proj.weight",
          .component = "transformer",
          .library = "diffusers",
          .complete_config = complete_dit_config};
}

}  // namespace ddpm
