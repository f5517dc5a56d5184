#include "models/quality/dinov2.h"

#include <fmt/core.h>

namespace ddpm {

Dinov2::Norm::Norm(Parameters& parameters, const std::string& name, const Dinov2Config& config)
    : weight(parameters.add(name + ".weight", {config.width}, {})),
      bias(parameters.add(name + ".bias", {config.width}, {})),
      epsilon(config.epsilon) {}

Tensor Dinov2::Norm::operator()(const Tensor& x) const {
  return layer_norm(x, weight, bias, {.epsilon = epsilon});
}

Dinov2::Dinov2(Parameters& parameters, const Dinov2Config& config)
    : config_(config),
      patches_(parameters, "embeddings.patch_embeddings.projection", 3, config.width, config.patch),
      positions_(parameters.add("embeddings.position_embeddings",
                                {1, 1 + config.grid() * config.grid(), config.width}, {})),
      last_norm_(parameters, "layernorm", config) {
  const int width = config.width;
  for (int i = 0; i < config.layers; ++i) {
    const auto name = [&](const char* part) { return fmt::format("encoder.layer.{}.{}", i, part); };
    const std::vector qkv = {Linear::Part{name("attention.attention.query"), width},
                             Linear::Part{name("attention.attention.key"), width},
                             Linear::Part{name("attention.attention.value"), width}};
    layers_.push_back({Norm(parameters, name("norm1"), config),
                       Norm(parameters, name("norm2"), config), Linear(parameters, qkv, width),
                       Linear(parameters, name("attention.output.dense"), width, width),
                       Linear(parameters, name("mlp.fc1"), width, config.hidden),
                       Linear(parameters, name("mlp.fc2"), config.hidden, width)});
  }
}

Tensor Dinov2::operator()(const Tensor& images) const {
  const int64_t batch = images.dim(0), width = config_.width;
  Tensor x =
      linear(patchify(images, config_.patch), patches_.weight.reshape({width, -1}), patches_.bias);
  x = concatenate({Tensor::zeros({batch, 1, width}), x}, 1);
  x = x + broadcast(positions_, x.shape());
  for (const Layer& layer : layers_) {
    Tensor attended = attention(layer.qkv(layer.norm1(x)), config_.heads);
    if (&layer == &layers_.back()) {  // from here on, only the class token matters
      attended = slice(attended, 1, 0, 1);
      x = slice(x, 1, 0, 1);
    }
    x = layer.dense(attended, /*residual=*/x);
    x = layer.fc2(gelu(layer.fc1(layer.norm2(x))), /*residual=*/x);
  }
  return last_norm_(x).reshape({batch, width});
}

}  // namespace ddpm
