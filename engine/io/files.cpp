#include "engine/io/files.h"

#include "engine/io/images.h"
#include "engine/io/state_dict.h"
#include "kernels/core/check.h"

namespace ddpm {

void save_parameters(const Path& file, const Parameters& parameters) {
  write_weights(file, parameters.entries(), parameters.values().to_vector());
}

void load_parameters(const Path& file, Parameters& parameters) {
  parameters.assign(StoredWeights(SafetensorsFile(file)).flat(parameters));
}

void save_images(const Path& path, const std::vector<float>& images, ImageShape shape,
                 int grid_columns) {
  const Shape sides = {shape.height, shape.width, shape.channels};
  DDPM_REQUIRE(shape.height > 0 && shape.width > 0 && shape.channels > 0 && !images.empty() &&
                   std::ssize(images) % shape.values() == 0,
               "save_images: {} values are not whole images of {}", images.size(), describe(sides));
  DDPM_REQUIRE(grid_columns >= 0, "save_images: a grid cannot have {} columns", grid_columns);
  const auto writer =
      open_image_writer(path, shape, std::ssize(images) / shape.values(), grid_columns);
  writer->append(images);
  writer->finish();
}

}  // namespace ddpm
