#include "models/dit/dit.h"

#include <cmath>

#include "kernels/core/check.h"
#include "models/network/network_config.h"

namespace ddpm {
namespace {

constexpr int kTimeWaves = 256;
constexpr LayerInit kGlorot = {LayerInit::glorot};

LayerInit last_layer_init(const DitConfig& config) {
  return {LayerInit::glorot, config.starts_at_zero ? 0.0 : 1.0};
}

// [tokens, width]: sines and cosines of the column, and then of the row. A grid of another size is
// stretched over the range that the network knows.
std::vector<float> position_waves(int64_t grid, const DitConfig& config) {
  const int quarter = config.width() / 4, own_grid = config.side / config.patch;
  std::vector<float> waves;
  for (int64_t token = 0; token < grid * grid; ++token) {
    for (const int64_t place : {token % grid, token / grid}) {
      const double position = static_cast<double>(place * own_grid) / static_cast<double>(grid);
      for (int i = 0; i < 2 * quarter; ++i) {
        const double angle = position * std::pow(10000, -1.0 * (i % quarter) / quarter);
        waves.push_back(static_cast<float>(i < quarter ? std::sin(angle) : std::cos(angle)));
      }
    }
  }
  return waves;
}

std::vector<DitBlock> make_blocks(Parameters& parameters, const DitConfig& config) {
  std::vector<DitBlock> blocks;
  blocks.reserve(config.layers);
  for (int i = 0; i < config.layers; ++i)
    blocks.emplace_back(parameters, fmt::format("transformer_blocks.{}.", i), config);
  return blocks;
}

}  // namespace

// The tokens have the device's type for activations. The conditions stay in fp32.
Tensor Dit::operator()(const DenoiserInput& input) const {
  DDPM_REQUIRE((config_.classes > 0) == static_cast<bool>(input.labels), "this network {}",
               config_.classes > 0 ? "needs labels" : "takes no labels");
  const int64_t batch = input.x.dim(0), side = input.x.dim(1), width = config_.width();
  DDPM_REQUIRE(side == input.x.dim(2), "a transformer takes only square images, not {}x{}", side,
               input.x.dim(2));
  check_image_sides(config_.patch, static_cast<int>(side), static_cast<int>(side));
  const Tensor waves = sinusoidal(input.t, kTimeWaves, 1, /*cosines_first=*/true);
  const Tensor labels = input.labels ? input.labels : Tensor::zeros({batch}, DType::i32);

  const DType type = current_device()->activation_type();
  const int64_t grid = side / config_.patch;
  const Tensor table = Tensor::from(position_waves(grid, config_), {grid * grid, width}, type);
  const Tensor positions = broadcast(table, {batch, grid * grid, width});
  const Tensor patches = patchify(cast(input.x, type), config_.patch);
  Tensor x = linear(patches, embed_.weight.reshape({width, -1}), embed_.bias, positions);

  Tensor first_condition;
  for (const DitBlock& block : blocks_) {
    const Tensor condition = block.condition(waves, labels);
    if (!first_condition) first_condition = condition;
    x = block(x, condition);
  }
  const Tensor modulation = modulate_(first_condition);
  x = layer_norm(x, {.scale = Columns{modulation, width}, .offset = Columns{modulation, 0}});
  return unpatchify(out_(x), config_.patch, side, side);
}

Tensor DitBlock::condition(const Tensor& waves, const Tensor& labels) const {
  const Tensor hidden = silu(time_in_(waves));
  return silu(time_out_(hidden, /*residual=*/labels_(labels)));
}

Tensor DitBlock::operator()(Tensor x, const Tensor& condition) const {
  const Tensor modulation = modulate_(condition);
  const auto part = [&](int64_t n) { return Columns{modulation, n * config_.width()}; };
  Tensor h = layer_norm(x, {.scale = part(1), .offset = part(0)});
  x = gated_residual(x, mix_(attention(qkv_(h), config_.heads)), part(2));
  h = widen_(layer_norm(x, {part(4), part(3), config_.second_norm_epsilon}));
  return gated_residual(x, narrow_(config_.has_exact_gelu ? gelu(h) : gelu_tanh(h)), part(5));
}

DitBlock::DitBlock(Parameters& parameters, const std::string& name, const DitConfig& config)
    : config_(config),
      time_in_(parameters, name + "norm1.emb.timestep_embedder.linear_1", kTimeWaves,
               config.width()),
      time_out_(parameters, name + "norm1.emb.timestep_embedder.linear_2", config.width(),
                config.width()),
      labels_(parameters, name + "norm1.emb.class_embedder.embedding_table", config.classes + 1,
              config.width()),
      modulate_(parameters, name + "norm1.linear", config.width(), 6 * config.width(),
                last_layer_init(config)),
      qkv_(parameters,
           {{name + "attn1.to_q", config.width()},
            {name + "attn1.to_k", config.width()},
            {name + "attn1.to_v", config.width()}},
           config.width(), kGlorot),
      mix_(parameters, name + "attn1.to_out.0", config.width(), config.width(), kGlorot),
      widen_(parameters, name + "ff.net.0.proj", config.width(), 4 * config.width(), kGlorot),
      narrow_(parameters, name + "ff.net.2", 4 * config.width(), config.width(), kGlorot) {}

Dit::Dit(Parameters& parameters, const DitConfig& config)
    : config_(config),
      embed_(parameters, "pos_embed.proj", config.in_channels, config.width(), config.patch),
      blocks_(make_blocks(parameters, config)),
      modulate_(parameters, "proj_out_1", config.width(), 2 * config.width(),
                last_layer_init(config)),
      out_(parameters, "proj_out_2", config.width(),
           config.patch * config.patch * config.out_channels, last_layer_init(config)) {}

}  // namespace ddpm
