#include <cmath>

#include "engine/nn.h"

namespace ddpm {
namespace {

Init weight_init(LayerInit init, double fan_in, double fan_out) {
  if (init.kind == LayerInit::fan_in) return {Init::uniform, 1 / std::sqrt(fan_in)};
  return {Init::uniform, std::sqrt(6 * init.gain / (fan_in + fan_out))};
}

Init bias_init(LayerInit init, double fan_in) {
  return init.kind == LayerInit::fan_in ? Init{Init::uniform, 1 / std::sqrt(fan_in)} : Init{};
}

}  // namespace

Linear::Linear(Parameters& parameters, const std::string& name, int inputs, int outputs,
               LayerInit init)
    : Linear(parameters, {{name, outputs}}, inputs, init) {}

Linear::Linear(Parameters& parameters, const std::vector<Part>& parts, int inputs, LayerInit init) {
  std::vector<Parameters::Entry> weights, biases;
  for (const auto& [name, outputs] : parts) {
    weights.push_back({name + ".weight", {outputs, inputs}, weight_init(init, inputs, outputs)});
    biases.push_back({name + ".bias", {outputs}, bias_init(init, inputs)});
  }
  weight = parameters.add_stacked(std::move(weights));
  bias = parameters.add_stacked(std::move(biases));
}

Conv2d::Conv2d(Parameters& parameters, const std::string& name, int inputs, int outputs, int kernel,
               LayerInit init) {
  const double taps = kernel * kernel;
  weight = parameters.add(name + ".weight", {outputs, kernel, kernel, inputs},
                          weight_init(init, taps * inputs, taps * outputs));
  bias = parameters.add(name + ".bias", {outputs}, bias_init(init, taps * inputs));
}

GroupNorm::GroupNorm(Parameters& parameters, const std::string& name, int channels, int group_count,
                     float added_to_variance)
    : weight(parameters.add(name + ".weight", {channels}, {Init::constant, 1})),
      bias(parameters.add(name + ".bias", {channels}, {})),
      groups(group_count),
      epsilon(added_to_variance) {}

Embedding::Embedding(Parameters& parameters, const std::string& name, int entries, int width)
    : weight(parameters.add(name + ".weight", {entries, width}, {Init::normal, 1})) {}

}  // namespace ddpm
