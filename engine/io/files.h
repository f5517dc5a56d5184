// Saving parameters and images. Each file appears whole or not at all.
#pragma once

#include <filesystem>
#include <vector>

#include "engine/image_shape.h"
#include "engine/nn.h"

namespace ddpm {

// As safetensors, under their names. One with four axes is taken for a filter, and stored in
// PyTorch's order: [out, in, height, width].
void save_parameters(const std::filesystem::path& file, const Parameters& parameters);
// The file must hold exactly these names and shapes, in any float type. If not, nothing changes.
void load_parameters(const std::filesystem::path& file, Parameters& parameters);

// `images` are [count, height, width, channels], with −1 for black and +1 for white, as a Sampler
// draws them. The path says what is written:
//   x.png  a grid, by default about square    dir/   numbered PNG files
//   x.npz  uint8 [N, H, W, 3] as arr_0        x.npy  float32 [N, C, H, W]
void save_images(const std::filesystem::path& path, const std::vector<float>& images,
                 ImageShape shape, int grid_columns = 0);

}  // namespace ddpm
