// Files that list a set's images and labels: metadata.csv, metadata.jsonl and dataset.json, or as
// in WebDataset a small file beside each image.
#pragma once

#include <optional>

#include "engine/data/dataset.h"
#include "engine/data/listed_images.h"

namespace ddpm {

inline constexpr size_t max_metadata_bytes = size_t{256} << 20;
// As a request's `label_column`, it turns these files off.
inline constexpr std::string_view no_metadata_column = "none";

// By a file's own name, in any letter case. Some are of formats that can only be refused.
bool is_metadata_name(const std::string& name, const DataRequest& request);
// metadata.json and the like, which count only if they list images.
bool may_be_another_tools(std::string_view path);
bool is_sidecar_name(const std::string& name, const DataRequest& request);

// As in FolderListing.
struct TreeContents {
  std::vector<std::string_view> images, metadata, sidecars;
  std::vector<std::string_view> shards;  // of a shard_tree
};

// Nothing if there is no such file, so that the folders are the classes.
std::optional<ListedImages> read_metadata(const Tree& tree, const TreeContents& contents,
                                          const DataRequest& request,
                                          std::vector<std::string>& notices);

}  // namespace ddpm
