#include <png.h>

#include "engine/io/images.h"
#include "kernels/core/check.h"

namespace ddpm {

std::string encode_png(const Picture& picture) {
  const ImageShape shape = picture.shape;
  DDPM_REQUIRE((shape.channels == 1 || shape.channels == 3) && !picture.pixels.empty() &&
                   std::ssize(picture.pixels) == shape.values(),
               "cannot make a grey or RGB PNG of {}x{}x{} from {} values", shape.height,
               shape.width, shape.channels, picture.pixels.size());
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = shape.width;
  image.height = shape.height;
  image.format = shape.channels == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string encoded(size, '\0');
  const int done = png_image_write_to_memory(&image, encoded.data(), &size, 0,
                                             picture.pixels.data(), 0, nullptr);
  DDPM_REQUIRE(done != 0, "cannot encode a PNG: {}", static_cast<const char*>(image.message));
  encoded.resize(size);
  return encoded;
}

}  // namespace ddpm
