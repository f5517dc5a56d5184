// The images and masks that --image and --mask name: files, or folders whose files pair by name.
#pragma once

#include <optional>

#include "apps/common/job.h"
#include "engine/image_shape.h"

namespace ddpm {

struct GivenImages {
  std::vector<Path> images;
  std::vector<Path> masks;  // one for each image, or none
  bool is_folder = false;

  struct Batch {
    std::vector<float> images, masks;
  };
  // The images at these places, each with its mask.
  Batch load(const std::vector<int64_t>& places, ImageShape shape, const OnNotice& on_notice) const;
};

GivenImages find_given_images(const Path& image, const std::optional<std::string>& mask,
                              const Job& job);

}  // namespace ddpm
