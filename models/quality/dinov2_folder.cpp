#include "models/quality/dinov2_folder.h"

#include <algorithm>
#include <cmath>

#include "engine/io/state_dict.h"
#include "kernels/core/check.h"
#include "models/quality/bicubic.h"

namespace ddpm {
namespace {

Dinov2Config read_dinov2_config(const Path& path) {
  const Json json = read_json(path);
  ConfigReader in(json, path.string());
  if (const std::string type = in.text("model_type", ""); type != "dinov2")
    in.refuse("model_type", type, "\"dinov2\"");
  if (in.flag("use_swiglu_ffn", false)) in.refuse("use_swiglu_ffn", true, "false");
  if (!in.flag("qkv_bias", true)) in.refuse("qkv_bias", false, "true");
  in.choice("hidden_act", {"gelu"});
  in.integer("num_channels", 3, 3, 3);
  Dinov2Config config{};
  config.width = in.integer("hidden_size", 768, 1, 4096);
  config.layers = in.integer("num_hidden_layers", 12, 1, 128);
  config.heads = in.integer("num_attention_heads", 12, 1, config.width);
  config.hidden = static_cast<int>(config.width * in.number("mlp_ratio", 4, 1, 16));
  config.patch = in.integer("patch_size", 14, 7, Dinov2Config::kSide);
  config.epsilon = static_cast<float>(in.number("layer_norm_eps", 1e-6, 1e-30, 1));
  if (config.width % config.heads != 0)
    in.refuse("num_attention_heads", config.heads, "a divisor of hidden_size");
  if (Dinov2Config::kSide % config.patch != 0)
    in.refuse("patch_size", config.patch, "a divisor of 224");
  return config;
}

// Row 0 is the class token's. The rest are a square, resized as the original code does it: its
// scale has an extra 0.1, which transformers has dropped and the published distances have not.
std::vector<float> resized_positions(const std::vector<float>& stored, int from,
                                     const Dinov2Config& config) {
  const int to = config.grid(), width = config.width;
  if (from == to) return stored;
  std::vector<float> resized(stored.begin(), stored.begin() + width);
  const std::vector<Taps> taps = pytorch_bicubic_taps(from, to, from / (to + 0.1));
  for (const Taps& down : taps) {
    for (const Taps& across : taps) {
      std::vector<double> sums(width);
      for (const auto& [y, y_weight] : down) {
        for (const auto& [x, x_weight] : across) {
          const float* row = &stored[(1 + int64_t{y} * from + x) * width];
          for (int c = 0; c < width; ++c) sums[c] += y_weight * x_weight * row[c];
        }
      }
      resized.insert(resized.end(), sums.begin(), sums.end());
    }
  }
  return resized;
}

}  // namespace

Dinov2Folder::Dinov2Folder(const std::string& name, const OnNotice& on_notice,
                           const OnDownload& on_download)
    : files_(name, on_notice, on_download) {
  const auto find = [&](const char* file) {
    const std::optional<Path> path = files_.find(file);
    if (!path)
      files_.refuse(
          fmt::format("is not a DINOv2 model as transformers saves it: it has no {}", file));
    return *path;
  };
  config_ = read_dinov2_config(find("config.json"));
  weights_ = find("model.safetensors");
  files_.mark_whole();
}

std::vector<float> Dinov2Folder::weights_for(const Parameters& parameters) const {
  const SafetensorsFile file(weights_);
  // A classifier's file holds the same network under this name.
  const std::string prefix = file.shapes().contains("dinov2.layernorm.weight") ? "dinov2." : "";
  const StoredWeights stored(file, prefix);
  // Every shape is checked before the whole is allocated.
  std::vector<std::vector<float>> tensors;
  const int64_t width = config_.width;
  for (const Parameters::Entry& entry : parameters.entries()) {
    const std::string& name = entry.name;
    if (name.ends_with("position_embeddings")) {
      const int64_t rows = element_count(stored.shape(name)) / width;
      const int side = std::max(static_cast<int>(std::sqrt(rows)), 1);
      auto& positions = tensors.emplace_back(resized_positions(
          stored.read(name, {1, 1 + int64_t{side} * side, width}), side, config_));
      const std::vector<float> token = stored.read("embeddings.cls_token", {1, 1, width});
      for (int c = 0; c < width; ++c) positions[c] += token[c];
      continue;
    }
    std::vector<float>& values = tensors.emplace_back(stored.read(name, shape_in_file(entry)));
    for (const auto& [layer, scale] : {std::pair{"attention.output.dense", "layer_scale1.lambda1"},
                                       std::pair{"mlp.fc2", "layer_scale2.lambda1"}}) {
      const size_t at = name.find(layer);
      if (at == std::string::npos) continue;
      const std::vector<float> factors = stored.read(name.substr(0, at) + scale, {width});
      for (size_t i = 0; i < values.size(); ++i) values[i] *= factors[i * width / values.size()];
    }
  }
  std::vector<float> flat(parameters.flat_size());
  for (size_t i = 0; i < tensors.size(); ++i)
    place_in_flat(parameters.entries()[i], std::exchange(tensors[i], {}), flat);
  return flat;
}

}  // namespace ddpm
