#include "engine/data/arrangement.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "engine/data/arrays.h"
#include "engine/data/shards.h"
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
  std::string_view rest;  // of its path, below the folders that have been accounted for
  int32_t index;          // in the listing
  int rank = 0;           // of its split
};

class Arrangement {
 public:
  Arrangement(const Tree& tree, const TreeContents& contents, const DataRequest& request)
      : names_(contents.images),
        request_(request),
        listed_(read_metadata(tree, contents, request, catalogue.notices)) {
    if (!contents.shards.empty()) renamed_ = names_as_unpacked(tree, names_, contents.shards);
    place_images();
    if (rules_.refuses_masks && !listed_) refuse_masks(folders());
    // An archive's one folder was entered here, before the tree did it.
    const bool enters_any = tree.is_archive() && !rules_.walks_archives;
    if (rules_.enters_wrappers || enters_any) enter_wrappers(enters_any);
    take_splits();
    listed_ ? label_by_metadata() : label_by_folder();
    if (listed_) take_numbers();
    if (rules_.training_sets_classes) {
      keep_training_classes(catalogue, listed_ && listed_->is_numbered);
    }
    if (!listed_ && rules_.sorts_numbered_folders) sort_numbered_classes();
  }

  Catalogue catalogue;
  std::vector<PlacedImage> images;

 private:
  void place_images() {
    if (rules_.normalises_names && !std::all_of(names_.begin(), names_.end(), is_ascii)) {
      if (renamed_.empty()) renamed_.assign(names_.begin(), names_.end());
      for (std::string& name : renamed_) name = normal_name(name);
    }
    images.reserve(names_.size());
    for (int32_t i = 0; i < std::ssize(names_); ++i) {
      if (listed_ && listed_->labels[i] == ListedImages::unlisted) continue;
      images.push_back({renamed_.empty() ? names_[i] : renamed_[i], i});
    }
    if (!renamed_.empty()) {
      std::stable_sort(images.begin(), images.end(),
                       [](const PlacedImage& a, const PlacedImage& b) { return a.rest < b.rest; });
    }
    DDPM_REQUIRE(!images.empty(), "the metadata of {} lists none of its images",
                 shown(request_.path));
    if (const size_t left_out = names_.size() - images.size(); left_out > 0) {
      const std::vector<int32_t>& labels = listed_->labels;
      const auto first = std::find(labels.begin(), labels.end(), ListedImages::unlisted);
      catalogue.notices.push_back(
          fmt::format("left out {} image{} that the metadata does not list, such as {}", left_out,
                      left_out == 1 ? "" : "s", printable(names_[first - labels.begin()])));
    }
  }

  std::set<std::string_view> folders() const {
    std::set<std::string_view> found;
    for (const PlacedImage& image : images) {
      for (size_t end = image.rest.rfind('/'); end != std::string_view::npos && end > 0;) {
        if (!found.insert(image.rest.substr(0, end)).second) break;
        end = image.rest.rfind('/', end - 1);
      }
    }
    return found;
  }

  // If photos/ contains only all/, and the classes are inside that, all/ is skipped.
  void enter_wrappers(bool may_contain_images) {
    for (;; may_contain_images = false) {
      const std::string_view wrapper = top_folder(images[0].rest);
      const auto is_wrapped = [&](const PlacedImage& image) {
        return top_folder(image.rest) == wrapper &&
               (may_contain_images || !top_folder(below_top_folder(image.rest)).empty());
      };
      if (wrapper.empty() || !std::all_of(images.begin(), images.end(), is_wrapped)) return;
      for (PlacedImage& image : images) image.rest = below_top_folder(image.rest);
    }
  }

  // Inside a split's folder. Zipping one often leaves it doubled, as train/train/.
  std::string_view below_split(std::string_view path) const {
    const std::string_view below = below_top_folder(path);
    // But train/train/1.png is of the class "train".
    const bool is_doubled = rules_.enters_wrappers && top_folder(below) == top_folder(path) &&
                            !top_folder(below_top_folder(below)).empty();
    return is_doubled ? below_top_folder(below) : below;
  }

  bool has_label(const PlacedImage& image) const {
    return listed_ ? listed_->labels[image.index] >= 0 : !top_folder(image.rest).empty();
  }

  // Labelled training images need labelled ones to be tested on.
  void drop_unlabelled_tests() {
    const auto is_unlabelled = [&](const PlacedImage& image) { return !has_label(image); };
    const auto is_unlabelled_training = [&](const PlacedImage& image) {
      return image.rank == 0 && !has_label(image);
    };
    const auto first = std::find_if(images.begin(), images.end(), is_unlabelled);
    if (first == images.end() || std::any_of(first, images.end(), is_unlabelled_training)) return;
    const std::string example = printable(names_[first->index]);
    const size_t count = std::erase_if(images, is_unlabelled);
    catalogue.notices.push_back(fmt::format("left out {} test image{} without a label, such as {}",
                                            count, count == 1 ? "" : "s", example));
  }

  // The test split's images go last.
  void take_splits() {
    SubFolders inside;
    for (const PlacedImage& image : images) {
      inside[top_folder(image.rest)].insert(top_folder(below_split(image.rest)));
    }
    const Splits splits = find_splits(inside, rules_, catalogue.notices);
    if (splits.empty()) return;
    for (PlacedImage& image : images) {
      image.rank = *splits.at(top_folder(image.rest)).rank;
      image.rest = below_split(image.rest);
    }
    if (rules_.allows_unlabelled_tests) drop_unlabelled_tests();
    std::set<int> ranks;
    for (const PlacedImage& image : images) ranks.insert(image.rank);
    const int test = ranks.size() > 1 ? *std::next(ranks.begin()) : 0;
    std::string_view test_folder;
    for (const auto& [folder, name] : splits) {
      if (name.rank == test && test_folder.empty()) test_folder = folder;
    }
    for (const auto& [folder, name] : splits) {
      if (*name.rank <= test || !ranks.contains(*name.rank)) continue;
      catalogue.notices.push_back(fmt::format("{}/ is the test split, so {}/ is not used",
                                              printable(test_folder), printable(folder)));
    }
    for (const int rank : {0, test}) {
      if (rules_.refuses_masks && !listed_) refuse_unlike_parts(splits, rank);
    }
    std::erase_if(images, [&](const PlacedImage& image) { return image.rank > test; });
    catalogue.test_count =
        images.end() - std::stable_partition(images.begin(), images.end(),
                                             [](const auto& image) { return image.rank == 0; });
  }

  void label_by_folder() {
    std::map<std::string_view, int32_t> classes;
    for (const PlacedImage& image : images) classes[top_folder(image.rest)] = 0;
    if (classes.contains("")) {
      if (classes.size() == 1) return;
      const auto loose = std::find_if_not(images.begin(), images.end(),
                                          [&](const auto& image) { return has_label(image); });
      catalogue.why_no_labels = printable(names_[loose->index]) + " lies in no class folder";
      return;
    }
    for (auto& [name, label] : classes) {
      label = static_cast<int32_t>(catalogue.class_names.size());
      catalogue.class_names.push_back(valid_utf8(name));
    }
    for (const PlacedImage& image : images) {
      catalogue.labels.push_back(classes[top_folder(image.rest)]);
    }
  }

  void label_by_metadata() {
    for (const PlacedImage& image : images) {
      if (!has_label(image)) listed_->refuse_without_label(image.index, names_[image.index]);
    }
    if (listed_->class_names.empty()) {
      if (!listed_->is_meant_to_have_none) catalogue.why_no_labels = listed_->why_no_labels;
      return;
    }
    catalogue.class_names = listed_->class_names;
    for (const PlacedImage& image : images)
      catalogue.labels.push_back(listed_->labels[image.index]);
  }

  void take_numbers() {
    const size_t columns = request_.columns.size();
    for (const PlacedImage& image : images) {
      for (size_t i = 0; i < columns; ++i) {
        catalogue.numbers.push_back(listed_->numbers[image.index * columns + i]);
        DDPM_REQUIRE(!std::isnan(catalogue.numbers.back()), "the metadata gives {} no \"{}\"",
                     printable(names_[image.index]), excerpt(request_.columns[i]));
      }
    }
  }

  // Folders 0 to N − 1 are the rows of a model that knows its classes only by number.
  void sort_numbered_classes() {
    std::vector<std::string>& names = catalogue.class_names;
    std::vector<std::string> numbers = numbered_classes(static_cast<int>(names.size()));
    if (std::set(names.begin(), names.end()) != std::set(numbers.begin(), numbers.end())) return;
    for (int32_t& label : catalogue.labels) {
      if (label >= 0) label = std::stoi(names[label]);
    }
    names = std::move(numbers);
  }

  TreeNames names_;
  const DataRequest& request_;
  DataRules rules_{request_.rules};
  std::optional<ListedImages> listed_;
  std::vector<std::string> renamed_;  // empty where the names in the tree serve
};

}  // namespace

Catalogue arrange_images(const Tree& tree, TreeContents& contents, const DataRequest& request) {
  Arrangement arrangement(tree, contents, request);
  std::vector<std::string_view> used;
  used.reserve(arrangement.images.size());
  for (const PlacedImage& image : arrangement.images) used.push_back(contents.images[image.index]);
  contents.images = std::move(used);
  return std::move(arrangement.catalogue);
}

}  // namespace ddpm
