// An image or a mask that a user gives to start from.
#pragma once

#include <vector>

#include "engine/image_shape.h"
#include "engine/io/config_reader.h"

namespace ddpm {

// As `load_image`, and says if it is nearly black.
std::vector<float> load_given_image(const Path& path, ImageShape shape, const OnNotice& on_notice);

// 1 where it is white and 0 where black, in every channel. It takes masks of 0 and 1, and white on
// a transparent ground, for what they mean.
std::vector<float> load_mask(const Path& path, ImageShape shape, const OnNotice& on_notice);

}  // namespace ddpm
