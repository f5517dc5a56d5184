// The labels that the rows of metadata files give to a tree's images.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "engine/data/tree.h"

namespace ddpm {

struct ListedImages {
  static constexpr int32_t unlisted = -1, unlabelled = -2;

  std::vector<int32_t> labels;           // for each image of the listing
  std::vector<std::string> class_names;  // empty if there are no labels
  bool is_numbered = false;              // a class's number is given, and not just its name
  std::string why_no_labels;             // of the last file that gives none
  bool is_meant_to_have_none = false;
  std::map<size_t, std::string> empty_cells;  // where each is, by its image
  std::vector<double> numbers;                // as NumberColumns' values

  // For an unlabelled image that is used. It passes only if none has a label.
  void refuse_without_label(size_t image, std::string_view name) const;
};

// Its paths are only looked up among the images and never opened, so they cannot leave the data.
// Its errors name no row: the caller adds that.
class ImageLister {
 public:
  ImageLister(TreeNames images, DataRules rules);

  // The image that `file` names, counted from `folder`, as people write it.
  std::optional<size_t> look_up(const Path& folder, std::string file);
  // The same, but refuses a path that names none.
  size_t place_of(const Path& folder, const std::string& file);

  // An empty label is none. With `is_number`, 7.0 is 7.
  void set_label(size_t image, std::string_view label, bool is_number = false);
  ListedImages finish();

  ListedImages listed;

 private:
  std::optional<size_t> look_up_loosely(const std::string& name);

  // Numbers by their value, and then names by their bytes.
  using LabelOrder = std::tuple<bool, double, std::string>;

  TreeNames images_;
  DataRules rules_;
  std::multimap<std::string, size_t> caseless_;  // made when it is first needed
  std::map<LabelOrder, int32_t> classes_;        // numbered as they came
};

}  // namespace ddpm
