#include "engine/data/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/data/source.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

// A BicubicWindow, normalised.
struct FilterTaps {
  int first = 0;
  std::vector<float> weights;

  int end() const { return first + static_cast<int>(weights.size()); }
};

// `step` is the source pixels per output pixel.
std::vector<FilterTaps> filter_taps(int source_size, int size, double step) {
  std::vector<FilterTaps> all(size);
  const double margin = (source_size - size * step) / 2;
  for (int i = 0; i < size; ++i) {
    FilterTaps& taps = all[i];
    if (step == 1) {  // a pure crop: half a pixel of margin would only blur
      taps = {static_cast<int>(margin) + i, {1}};
      continue;
    }
    const BicubicWindow window = pillow_window(margin + (i + 0.5) * step, step, source_size);
    taps = {window.first, {window.weights.begin(), window.weights.end()}};
    const double sum = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0);
    for (float& weight : taps.weights) weight = static_cast<float>(weight / sum);
  }
  return all;
}

std::vector<float> with_channels(std::vector<float> image, int from, int to) {
  if (from == to) return image;
  std::vector<float> result(image.size() / from * to);
  for (size_t i = 0; i < result.size(); ++i) {
    if (to == 3) {
      result[i] = image[i / 3];
    } else {  // Rec. 601 luma, written so that a grey pixel keeps its value exactly
      const float red = image[3 * i], green = image[3 * i + 1], blue = image[3 * i + 2];
      result[i] = green + 0.299F * (red - green) + 0.114F * (blue - green);
    }
  }
  return result;
}

}  // namespace

double cubic_kernel(double distance, double a) {
  const double x = std::abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

BicubicWindow pillow_window(double centre, double step, int source_size) {
  const double stretch = std::max(step, 1.0);  // a wider filter is what removes aliasing
  BicubicWindow window = {std::max(static_cast<int>(std::lround(centre - 2 * stretch)), 0), {}};
  const int end = std::min(static_cast<int>(std::lround(centre + 2 * stretch)), source_size);
  for (int source = window.first; source < end; ++source) {
    window.weights.push_back(cubic_kernel((source + 0.5 - centre) / stretch, -0.5));
  }
  return window;
}

std::string channels_option(const DataRequest& request) {
  return request.is_flat ? request.option_prefix + "channels" : "channels";
}

ImageShape fitted_shape(ImageShape native, const DataRequest& request, const std::string& name) {
  DDPM_REQUIRE(
      (request.height > 0 && request.width > 0) || (request.height == 0 && request.width == 0),
      "{} needs a positive height and width, not {}x{}", option_name("size"), request.height,
      request.width);
  const ImageShape shape{request.height != 0 ? request.height : native.height,
                         request.width != 0 ? request.width : native.width,
                         request.channels != 0 ? request.channels : native.channels};
  const auto grey_or_rgb = [](int channels) { return channels == 1 || channels == 3; };
  const bool can_convert = shape.channels == native.channels ||
                           (grey_or_rgb(shape.channels) && grey_or_rgb(native.channels));
  DDPM_REQUIRE(
      can_convert || !request.is_flat, "{} has {} channels, but the condition must have {}{}", name,
      native.channels, shape.channels,
      native.channels == 1 ? "; if it is one image [C, H, W], save it as [1, C, H, W]" : "");
  DDPM_REQUIRE(
      can_convert,
      "{} has {} channels and cannot be given {}: {} only changes grey (1) to RGB (3) and back",
      name, native.channels, shape.channels, option_name(channels_option(request)));
  DDPM_REQUIRE(int64_t{shape.height} * shape.width <= max_image_values / shape.channels,
               "{} would give images of {}x{}x{}, and the limit is {} values; pass a smaller {}",
               name, shape.height, shape.width, shape.channels, max_image_values,
               option_name("size"));
  return shape;
}

std::vector<float> fit_image(ImageShape from, const RowReader& read_row, ImageShape to,
                             float limit) {
  const double step = std::min(static_cast<double>(from.height) / to.height,
                               static_cast<double>(from.width) / to.width);
  const std::vector<FilterTaps> down = filter_taps(from.height, to.height, step);
  const std::vector<FilterTaps> across = filter_taps(from.width, to.width, step);
  const int left = across.front().first;
  const size_t channels = from.channels;
  std::vector<float> row((across.back().end() - left) * channels), blend(row.size()), result;
  result.reserve(channels * to.height * to.width);
  for (const FilterTaps& vertical : down) {
    std::fill(blend.begin(), blend.end(), 0.0F);
    for (int y = vertical.first; y < vertical.end(); ++y) {
      read_row(y, left, row);
      const float weight = vertical.weights[y - vertical.first];
      for (size_t i = 0; i < row.size(); ++i) blend[i] += weight * row[i];
    }
    for (const FilterTaps& horizontal : across) {
      const float* pixels = &blend[(horizontal.first - left) * channels];
      for (size_t channel = 0; channel < channels; ++channel) {
        float sum = 0;
        for (size_t tap = 0; tap < horizontal.weights.size(); ++tap) {
          sum += horizontal.weights[tap] * pixels[tap * channels + channel];
        }
        result.push_back(std::clamp(sum, -limit, limit));
      }
    }
  }
  return with_channels(std::move(result), from.channels, to.channels);
}

std::vector<float> fit_image(ImageShape from, std::vector<float> image, ImageShape to,
                             float limit) {
  if (from.height == to.height && from.width == to.width) {
    return with_channels(std::move(image), from.channels, to.channels);
  }
  const auto read_row = [&](int y, int x, std::span<float> pixels) {
    std::copy_n(&image[(int64_t{y} * from.width + x) * from.channels], pixels.size(),
                pixels.data());
  };
  return fit_image(from, read_row, to, limit);
}

}  // namespace ddpm
