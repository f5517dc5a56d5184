#include "engine/data/pairs.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

bool has_names(const PairedSet& set) { return !set.originals.at(0).name.empty(); }

const Original& original_at(const PairedSet& set, int64_t place) {
  return set.originals[has_names(set) ? place : 0];
}

std::string image_text(const PairedSet& set, int64_t place) {
  return fmt::format("{} of {}",
                     has_names(set) ? printable(set.originals[place].name) : "each image",
                     shown(set.request.path));
}

// Each file's name without its ending. With folders, it counts from the one that holds all files.
std::vector<std::string> pairing_keys(const PairedSet& set, bool with_folders) {
  const auto [first, last] = std::ranges::minmax(set.originals, {}, &Original::name);
  const std::string alike(first.name.begin(), std::ranges::mismatch(first.name, last.name).in1);
  std::vector<std::string> keys;
  keys.reserve(set.originals.size());
  for (const Original& original : set.originals) {
    const Path path = Path(original.name.substr(alike.rfind('/') + 1)).replace_extension();
    keys.push_back(normal_name((with_folders ? path : path.filename()).native()));
  }
  return keys;
}

bool needs_folders(const PairedSet& set) {
  std::vector<std::string> keys = pairing_keys(set, /*with_folders=*/false);
  std::ranges::sort(keys);
  return std::ranges::adjacent_find(keys) != keys.end();
}

std::map<std::string, int32_t> places_by_key(const PairedSet& set, bool with_folders) {
  std::map<std::string, int32_t> places;
  for (std::string& key : pairing_keys(set, with_folders)) {
    const auto place = static_cast<int32_t>(places.size());
    const auto [earlier, is_new] = places.emplace(std::move(key), place);
    DDPM_REQUIRE(is_new, "{} and {} differ only in their endings, so they cannot be paired by name",
                 printable(set.originals[earlier->second].name), image_text(set, place));
  }
  return places;
}

void refuse_unpaired(const PairedSet& set, const std::map<std::string, int32_t>& own,
                     const PairedSet& other_set, const std::map<std::string, int32_t>& others) {
  std::vector<int32_t> alone;
  for (const auto& [key, place] : own) {
    if (place < set.count && !others.contains(key)) alone.push_back(place);
  }
  DDPM_REQUIRE(alone.empty(), "{} has no partner of that name in {}{}; add one, or remove it",
               image_text(set, alone[0]), shown(other_set.request.path),
               alone.size() > 1 ? fmt::format(", nor have {} more", alone.size() - 1) : "");
}

std::vector<int32_t> partners_by_name(const PairedSet& data, const PairedSet& condition) {
  const bool with_folders = needs_folders(data) || needs_folders(condition);
  const auto images = places_by_key(data, with_folders),
             conditions = places_by_key(condition, with_folders);
  refuse_unpaired(data, images, condition, conditions);
  refuse_unpaired(condition, conditions, data, images);
  std::vector<int32_t> partners(data.count);
  for (const auto& [key, place] : images) {
    if (place < data.count) partners[place] = conditions.at(key);
  }
  return partners;
}

std::vector<int32_t> partners_by_position(const PairedSet& data, const PairedSet& condition) {
  DDPM_REQUIRE(data.count == condition.count,
               "an array pairs by position, but {} has {} images and {} has {}",
               shown(data.request.path), data.count, shown(condition.request.path),
               condition.count);
  if (const PairedSet& files = has_names(data) ? data : condition;
      has_names(files) && data.request.on_notice) {
    std::string order;
    for (int64_t i = 0; i < std::min<int64_t>(files.count, 4); ++i)
      order += printable(files.originals[i].name) + ", ";
    data.request.on_notice(
        fmt::format("the array pairs by position with the files, in the order {}and so on", order));
  }
  std::vector<int32_t> partners(data.count);
  std::iota(partners.begin(), partners.end(), 0);
  return partners;
}

// Shrinking may have rounded each side of the smaller one by up to a pixel.
bool have_same_proportions(const Original& a, const Original& b) {
  return std::abs(int64_t{a.height} * b.width - int64_t{a.width} * b.height) <
         std::max({a.height, a.width, b.height, b.width});
}

}  // namespace

std::vector<int32_t> find_partners(const PairedSet& data, const PairedSet& condition) {
  std::vector<int32_t> partners = has_names(data) && has_names(condition)
                                      ? partners_by_name(data, condition)
                                      : partners_by_position(data, condition);
  for (int64_t i = 0; i < data.count; ++i) {
    const Original &image = original_at(data, i), &partner = original_at(condition, partners[i]);
    DDPM_REQUIRE(have_same_proportions(image, partner),
                 "{} is {}x{}, and {} is {}x{}, so their crops would not line up; give them the "
                 "same proportions",
                 image_text(data, i), image.height, image.width, image_text(condition, partners[i]),
                 partner.height, partner.width);
  }
  return partners;
}

}  // namespace ddpm
