#include <algorithm>
#include <cmath>

#include "engine/io/images.h"
#include "engine/io/npy.h"
#include "engine/io/text.h"
#include "engine/tensor.h"
#include "kernels/core/check.h"

namespace ddpm {

Images read_npy_images(const Path& path) {
  constexpr int64_t max_values = int64_t{1} << 30;
  ArrayReader array = open_npy(open_stream(path));
  const ArrayHeader& header = array.header();
  const std::vector<int64_t>& shape = header.shape;
  DDPM_REQUIRE(header.format.is_float(), "{} holds integers; save it as float32", array.name());
  const int64_t total = array_bytes(shape, 1).value_or(0);
  DDPM_REQUIRE(shape.size() == 4 && total > 0, "{} has the shape {}; it must be [N, C, H, W]",
               array.name(), describe(shape));
  DDPM_REQUIRE(total <= max_values, "{} holds {} values, and the limit is {}; split it",
               array.name(), total, max_values);

  std::vector<std::byte> stored(total * header.format.bytes);
  array.read_rows(stored);
  Images images{
      {static_cast<int>(shape[2]), static_cast<int>(shape[3]), static_cast<int>(shape[1])},
      std::vector<float>(total)};
  const int64_t values = images.shape.values();
  std::vector<float> planes(values);
  for (int64_t i = 0; i < shape[0]; ++i) {
    decode_numbers(header.format, &stored[i * values * header.format.bytes], planes);
    const auto at =
        std::ranges::find_if(planes, [](float x) { return !std::isfinite(x); }) - planes.begin();
    DDPM_REQUIRE(
        at == values, "{}: image {} holds NaN or infinity, in channel {}, row {}, column {}",
        array.name(), i, at / shape[3] / shape[2], at / shape[3] % shape[2], at % shape[3]);
    transpose_values(planes, shape[1], shape[2] * shape[3], &images.values[i * values]);
  }
  return images;
}

}  // namespace ddpm
