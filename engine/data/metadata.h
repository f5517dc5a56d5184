// Files that list a set's images and labels: dataset.json, metadata.csv and metadata.jsonl.
#pragma once

#include <optional>

#include "engine/data/folder_listing.h"
#include "engine/data/source.h"

namespace ddpm {

inline constexpr size_t max_metadata_bytes = size_t{256} << 20;

// The contents of one of a listing's `metadata` files.
using ReadMetadata = std::function<std::string(const std::string& name)>;

struct ListedImages {
  static constexpr int32_t unlisted = -1;
  std::vector<int32_t> labels;           // for each image of the listing
  std::vector<std::string> class_names;  // empty if there are no labels
  bool is_numbered = false;              // a class's number is given, and not just its name
};

// Nothing if no such file lists images. Its paths are only looked up in the listing and never
// opened, so they cannot reach outside the data.
std::optional<ListedImages> read_metadata(const FolderListing& listing, const ReadMetadata& read,
                                          const DataRequest& request,
                                          std::vector<std::string>& notices);

}  // namespace ddpm
