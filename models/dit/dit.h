// The diffusion transformer of Peebles and Xie 2023. It computes what diffusers'
// DiTTransformer2DModel computes, and its parameters have the same names.
#pragma once

#include <string>
#include <vector>

#include "engine/nn.h"
#include "models/diffusion/denoiser.h"

namespace ddpm {

struct DitConfig {
  int layers, heads, head_width, patch;
  int side;  // of the images that it was made for
  int in_channels, out_channels;
  int classes;  // its tables have one row more, for "no label"
  bool has_exact_gelu;
  float second_norm_epsilon;
  // Each block then starts as the identity, and the output as zero (adaLN-Zero).
  bool starts_at_zero;

  int width() const { return heads * head_width; }
};

// Attention and then an MLP. t and the label scale and shift each one's input, and gate its output.
class DitBlock {
 public:
  DitBlock(Parameters& parameters, const std::string& name, const DitConfig& config);

  // As in diffusers, every block embeds t and the label itself.
  Tensor condition(const Tensor& waves, const Tensor& labels) const;
  Tensor operator()(Tensor x, const Tensor& condition) const;

 private:
  DitConfig config_;
  Linear time_in_, time_out_;
  Embedding labels_;
  Linear modulate_, qkv_, mix_, widen_, narrow_;
};

class Dit {
 public:
  Dit(Parameters& parameters, const DitConfig& config);

  Tensor operator()(const DenoiserInput& input) const;

 private:
  DitConfig config_;
  Conv2d embed_;
  std::vector<DitBlock> blocks_;
  Linear modulate_, out_;
};

}  // namespace ddpm
