// DINOv2 (Oquab et al. 2023), the vision transformer in whose features samples are scored.
#pragma once

#include <string>
#include <vector>

#include "engine/nn.h"

namespace ddpm {

struct Dinov2Config {
  static constexpr int kSide = 224;  // of the images that it is given

  int width, layers, heads, hidden, patch;
  float epsilon;

  int grid() const { return kSide / patch; }
};

// Its parameters have transformers' names. LayerScale and the class token have no parameters of
// their own: Dinov2Folder works them into the others.
class Dinov2 {
 public:
  Dinov2(Parameters& parameters, const Dinov2Config& config);

  // From normalised images, f32 [batch, 224, 224, 3], to their class tokens, [batch, width].
  Tensor operator()(const Tensor& images) const;

 private:
  struct Norm {
    Norm(Parameters& parameters, const std::string& name, const Dinov2Config& config);
    Tensor operator()(const Tensor& x) const;

    Tensor weight, bias;
    float epsilon;
  };
  struct Layer {
    Norm norm1, norm2;
    Linear qkv, dense, fc1, fc2;
  };

  Dinov2Config config_;
  Conv2d patches_;
  Tensor positions_;
  Norm last_norm_;
  std::vector<Layer> layers_;
};

}  // namespace ddpm
