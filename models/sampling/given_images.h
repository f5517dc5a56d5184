// The images and masks that sampling starts from: files, folders whose files pair by name, or
// arrays, which pair by place.
#pragma once

#include <optional>

#include "engine/io/images.h"
#include "models/data/data_reading.h"
#include "models/job/job.h"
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

  struct Batch {
    std::vector<float> images, masks;
  };
  // The images at these places, each with its mask.
  Batch load(const std::vector<int64_t>& places, ImageShape shape, const OnNotice& on_notice) const;
};

GivenImages find_given_images(const ImageInput& input, const std::optional<ImageInput>& mask,
                              const DataReading& reading, const Job& job);

}  // namespace ddpm
