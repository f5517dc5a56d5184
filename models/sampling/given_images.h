// The images and masks that sampling starts from: files, folders whose files pair by name, or
// arrays, which pair by place.
#pragma once

#include <optional>

#include "engine/io/images.h"
#include "models/model_spec.h"
#include "models/sampling/sample.h"

namespace ddpm {

// Image files, or the floats of one .npy file.
struct ImageSource {
  std::vector<Path> files;
  std::optional<Images> array = std::nullopt;

  int64_t count() const { return array ? array->count() : std::ssize(files); }
};

struct GivenImages {
  ImageSource images;
  ImageSource masks;                    // one for each image, one for all, or none
  bool is_folder = false;               // or an array of several
  DataReading reading = DataReading();  // of the model's data
  Units units = Units();

  struct Batch {
    std::vector<float> images, masks;
  };
  // The images at these places, as a network sees them, each with its mask.
  Batch load(const std::vector<int64_t>& places, ImageShape shape, const OnNotice& on_notice) const;
};

GivenImages find_given_images(const ImageInput& input, const std::optional<ImageInput>& mask,
                              const ModelSpec& spec, const Job& job);

}  // namespace ddpm
