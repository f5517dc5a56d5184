#include "engine/data/arrangement.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/data/split_names.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// Empty for a file that lies in no folder.
std::string_view top_folder(std::string_view path) {
  const size_t slash = path.find('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view below_top_folder(std::string_view path) { return path.substr(path.find('/') + 1); }

struct PlacedImage {
  size_t index;           // in the listing
  std::string_view rest;  // of its path, below the folders that have been accounted for
  bool is_test = false;
};

// A folder that holds everything, and only in folders of its own, is just the data's wrapper.
void enter_wrappers(std::vector<PlacedImage>& images, bool may_hold_images) {
  for (;; may_hold_images = false) {
    const std::string_view wrapper = top_folder(images[0].rest);
    const auto is_wrapped = [&](const PlacedImage& image) {
      return top_folder(image.rest) == wrapper &&
             (may_hold_images || !top_folder(below_top_folder(image.rest)).empty());
    };
    if (wrapper.empty() || !std::all_of(images.begin(), images.end(), is_wrapped)) return;
    for (PlacedImage& image : images) image.rest = below_top_folder(image.rest);
  }
}

// Inside a split's folder. Zipping one often leaves it doubled, as train/train/.
std::string_view below_split(std::string_view path, int rules) {
  const std::string_view below = below_top_folder(path);
  // But train/train/1.png is of the class "train".
  const bool is_doubled = rules > 1 && top_folder(below) == top_folder(path) &&
                          !top_folder(below_top_folder(below)).empty();
  return is_doubled ? below_top_folder(below) : below;
}

// Returns how many images are the test split's. They go last.
int64_t take_splits(std::vector<PlacedImage>& images, int rules,
                    std::vector<std::string>& notices) {
  SubFolders folders;
  for (const PlacedImage& image : images) {
    folders[top_folder(image.rest)].insert(top_folder(below_split(image.rest, rules)));
  }
  const std::map<std::string_view, SplitRole> roles = find_splits(folders, rules, notices);
  if (roles.empty()) return 0;
  std::erase_if(images, [&](const PlacedImage& image) {
    return roles.at(top_folder(image.rest)) == SplitRole::unused;
  });
  for (PlacedImage& image : images) {
    image.is_test = roles.at(top_folder(image.rest)) == SplitRole::test;
    image.rest = below_split(image.rest, rules);
  }
  return images.end() - std::stable_partition(images.begin(), images.end(),
                                              [](const auto& image) { return !image.is_test; });
}

void label_by_folder(const std::vector<PlacedImage>& images, const FolderListing& listing,
                     Catalogue& catalogue) {
  std::map<std::string_view, int32_t> classes;
  for (const PlacedImage& image : images) classes[top_folder(image.rest)] = 0;
  if (classes.contains("")) {
    if (classes.size() == 1) return;
    const auto loose = std::find_if(images.begin(), images.end(), [](const PlacedImage& image) {
      return top_folder(image.rest).empty();
    });
    catalogue.notices.push_back(
        fmt::format("the data has no labels, because {} lies in no class folder",
                    printable(listing.images[loose->index])));
    return;
  }
  for (auto& [name, label] : classes) {
    label = static_cast<int32_t>(catalogue.class_names.size());
    catalogue.class_names.push_back(valid_utf8(name));
  }
  for (const PlacedImage& image : images)
    catalogue.labels.push_back(classes[top_folder(image.rest)]);
}

void note_other_files(const FolderListing& listing, const Path& root,
                      std::vector<std::string>& notices) {
  const std::string other = shown(root / listing.first_other_file);
  DDPM_REQUIRE(
      !listing.images.empty() || listing.other_files > 0,
      "{} holds no images: it is empty; name a folder of PNG, JPEG, WebP, TIFF or BMP files",
      shown(root));
  DDPM_REQUIRE(!listing.images.empty(),
               "{} holds no images, only other files such as {}; name an .npy or .npz file itself, "
               "an archive, or the very folder that holds IDX or CIFAR files",
               shown(root), other);
  if (listing.other_files == 0) return;
  notices.push_back(listing.other_files == 1
                        ? fmt::format("skipped {}, which is not an image", other)
                        : fmt::format("skipped {} files that are not images, such as {}",
                                      listing.other_files, other));
}

}  // namespace

Catalogue arrange_images(FolderListing& listing, const ReadMetadata& read,
                         const DataRequest& request, bool is_archive) {
  Catalogue catalogue;
  note_other_files(listing, request.path, catalogue.notices);
  if (request.rules == 1) listing.metadata.clear();
  std::optional<ListedImages> listed = read_metadata(listing, read, request, catalogue.notices);
  std::vector<PlacedImage> images;
  images.reserve(listing.images.size());
  for (size_t i = 0; i < listing.images.size(); ++i) {
    if (listed && listed->labels[i] == ListedImages::unlisted) continue;
    images.push_back({i, listing.images[i]});
  }
  DDPM_REQUIRE(!images.empty(), "the metadata of {} lists none of its images", shown(request.path));
  if (const size_t left_out = listing.images.size() - images.size(); left_out > 0) {
    const auto first =
        std::find(listed->labels.begin(), listed->labels.end(), ListedImages::unlisted);
    catalogue.notices.push_back(fmt::format(
        "left out {} image{} that the metadata does not list, such as {}", left_out,
        left_out == 1 ? "" : "s", printable(listing.images[first - listed->labels.begin()])));
  }

  if (request.rules > 1 || is_archive) enter_wrappers(images, is_archive);
  catalogue.test_count = take_splits(images, request.rules, catalogue.notices);
  if (!listed) {
    label_by_folder(images, listing, catalogue);
  } else if (!listed->class_names.empty()) {
    catalogue.class_names = std::move(listed->class_names);
    for (const PlacedImage& image : images) catalogue.labels.push_back(listed->labels[image.index]);
  }
  if (request.rules > 1) keep_training_classes(catalogue, listed && listed->is_numbered);

  std::vector<std::string> used;
  used.reserve(images.size());
  for (const PlacedImage& image : images) used.push_back(std::move(listing.images[image.index]));
  listing.images = std::move(used);
  return catalogue;
}

}  // namespace ddpm
