#include "apps/jobs/given_images.h"

#include <map>

#include "engine/data/folder_listing.h"
#include "engine/data/given_image.h"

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
    DDPM_REQUIRE(has_twin || masks.count(name) == 1,
                 "--mask {} holds {} called {}, so {} has no one mask", shown(folder),
                 masks.contains(name) ? "several images" : "no image", shown(name), shown(image));
    paired.push_back(folder / (has_twin ? image : masks.find(name)->second));
  }
  for (const std::string& image : images) masks.erase(paired_name(image));
  if (!masks.empty()) {
    job.notice(fmt::format("{} of the masks have no image, such as {}", masks.size(),
                           masks.begin()->second));
  }
  return paired;
}

}  // namespace

GivenImages::Batch GivenImages::load(const std::vector<int64_t>& places, ImageShape shape,
                                     const OnNotice& on_notice) const {
  Batch batch;
  for (const int64_t place : places) {
    const std::vector<float> image = load_given_image(images[place], shape, on_notice);
    batch.images.insert(batch.images.end(), image.begin(), image.end());
    if (masks.empty()) continue;
    const std::vector<float> mask = load_mask(masks[place], shape, on_notice);
    batch.masks.insert(batch.masks.end(), mask.begin(), mask.end());
  }
  return batch;
}

GivenImages find_given_images(const Path& image, const std::optional<std::string>& mask,
                              const Job& job) {
  GivenImages given;
  std::error_code missing;
  given.is_folder = std::filesystem::is_directory(image, missing);
  const bool has_masks = mask && std::filesystem::is_directory(*mask, missing);
  const std::vector<std::string> names =
      given.is_folder ? list_images(image).images : std::vector<std::string>(1, image.filename());
  DDPM_REQUIRE(!names.empty(), "--image {} holds no images", shown(image));
  for (const std::string& name : names)
    given.images.push_back(given.is_folder ? image / name : image);
  if (has_masks) {
    given.masks = masks_for(names, *mask, job);
  } else if (mask) {
    given.masks.assign(names.size(), *mask);
  }
  return given;
}

}  // namespace ddpm
