#include "models/sampling/given_images.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/data/fit.h"
#include "engine/data/folder_listing.h"
#include "engine/data/given_image.h"
#include "engine/io/text.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

// Less its ending, since a photo is often a JPEG and its mask a PNG.
std::string paired_name(const std::string& relative) { return Path(relative).replace_extension(); }

std::vector<Path> masks_for(const std::vector<std::string>& images, const Path& folder,
                            const Job& job) {
  std::multimap<std::string, std::string> masks;
  for (const std::string& mask : list_images(folder).images) masks.emplace(paired_name(mask), mask);
  std::vector<Path> paired;
  for (const std::string& image : images) {
    const std::string name = paired_name(image);
    const bool has_twin = std::filesystem::exists(folder / image);
    DDPM_REQUIRE_OPTIONS(has_twin || masks.count(name) == 1,
                         "`mask = {}` contains {} called {}, so {} does not have exactly one mask",
                         shown(folder), masks.contains(name) ? "several images" : "no image",
                         shown(name), shown(image));
    paired.push_back(folder / (has_twin ? image : masks.find(name)->second));
  }
  for (const std::string& image : images) masks.erase(paired_name(image));
  if (!masks.empty()) {
    job.notice(fmt::format("{} of the masks have no image, such as {}", masks.size(),
                           masks.begin()->second));
  }
  return paired;
}

bool is_folder(const ImageInput& input) {
  std::error_code missing;
  return !input.array && std::filesystem::is_directory(input.path, missing);
}

ImageSource file_or_array(const ImageInput& input) {
  ImageSource source = {std::vector<Path>(1, input.path), input.array};
  if (!input.array && lower_case(input.path.extension()) == ".npy")
    source.array = read_npy_images(input.path);
  return source;
}

// Values stay as they are, unless they have to be resized.
std::vector<float> array_image(const ImageSource& source, int64_t place, ImageShape shape,
                               float limit = 1) {
  const ImageShape own = source.array->shape;
  fitted_shape(own, {.channels = shape.channels}, shown(source.files[0]));  // for its refusal
  const auto first = source.array->values.begin() + place * own.values();
  return fit_image(own, {first, first + own.values()}, shape, limit);
}

std::vector<float> array_mask(const ImageSource& source, int64_t place, ImageShape shape,
                              const OnNotice& on_notice) {
  const int channels = source.array->shape.channels == 1 ? 1 : shape.channels;
  std::vector<float> mask;
  for (const float value : array_image(source, place, {shape.height, shape.width, channels}))
    mask.insert(mask.end(), shape.channels / channels, std::clamp(value, 0.0F, 1.0F));
  if (source.count() > 1) return mask;  // some may be meant to keep their images whole
  if (std::ranges::min(mask) >= 0.5F) on_notice("a mask is 1 all over, so everything is redrawn");
  if (std::ranges::max(mask) < 0.5F)
    on_notice("a mask is 1 nowhere, so little or nothing is redrawn");
  return mask;
}

std::vector<float> file_image(const Path& path, ImageShape shape, const DataReading& reading,
                              const OnNotice& on_notice) {
  DataRequest request = {.path = path,
                         .height = shape.height,
                         .width = shape.width,
                         .channels = shape.channels,
                         .on_notice = on_notice,
                         .use_cache = false};
  if (!range_suits(reading, request)) return load_given_image(path, shape, on_notice);
  request.range = *reading.range;
  return load_data(request).all.in_own_units().floats(0, 1);
}

}  // namespace

GivenImages::Batch GivenImages::load(const std::vector<int64_t>& places, ImageShape shape,
                                     const OnNotice& on_notice) const {
  Batch batch;
  for (const int64_t place : places) {
    std::vector<float> image = images.array
                                   ? array_image(images, place, shape, units.empty() ? 1 : INFINITY)
                                   : file_image(images.files[place], shape, reading, on_notice);
    standardise(image, units);
    batch.images.insert(batch.images.end(), image.begin(), image.end());
    if (masks.count() == 0) continue;
    const int64_t own = place % masks.count();
    const std::vector<float> mask = masks.array ? array_mask(masks, own, shape, on_notice)
                                                : load_mask(masks.files[own], shape, on_notice);
    batch.masks.insert(batch.masks.end(), mask.begin(), mask.end());
  }
  return batch;
}

GivenImages find_given_images(const ImageInput& input, const std::optional<ImageInput>& mask,
                              const ModelSpec& spec, const Job& job) {
  GivenImages given;
  if (spec.training) given.reading = spec.training->reading;
  given.units = spec.units;
  if (!spec.units.empty()) given.reading.range = standard_range;
  const Path& image = input.path;
  std::vector<std::string> names(1, image.filename());
  if (is_folder(input)) {
    names = list_images(image).images;
    DDPM_REQUIRE_OPTIONS(!names.empty(), "`image = {}` contains no images", shown(image));
    for (const std::string& name : names) given.images.files.push_back(image / name);
    given.is_folder = true;
  } else {
    given.images = file_or_array(input);
    given.is_folder = given.images.count() > 1;
  }
  if (!mask) return given;
  if (!is_folder(*mask)) {
    given.masks = file_or_array(*mask);
  } else if (given.images.array) {
    for (const std::string& name : list_images(mask->path).images)
      given.masks.files.push_back(mask->path / name);
  } else {
    given.masks.files = masks_for(names, mask->path, job);
  }
  DDPM_REQUIRE_OPTIONS(given.masks.count() == 1 || given.masks.count() == given.images.count(),
                       "`mask` gives {} masks for {} images: give one, or one for each",
                       given.masks.count(), given.images.count());
  return given;
}

}  // namespace ddpm
