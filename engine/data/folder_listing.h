// The one walk over a tree. Its order does not depend on what holds the tree.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/data/dataset.h"
#include "engine/data/tree.h"

namespace ddpm {

// By the ending alone, in any letter case. What is inside decides how it is decoded.
bool has_image_ending(std::string_view name);

// The names in `folder`, sorted by their bytes.
std::vector<std::string> names_in(const Path& folder);

// Hidden files, and the folders that macOS, Synology, Windows and fsck leave behind.
bool is_system_litter(const std::string& name);

// Names from the tree's root, sorted by their bytes.
struct FolderListing {
  std::vector<std::string> images, metadata;
  std::vector<std::string> sidecars;  // each holds the label of the image with its name
  // All else but hidden files. The first few thousand arrays, and the tars, are also named.
  int64_t other_files = 0;
  std::string first_other_file;
  std::vector<std::string> arrays, tars;
};

// Follows links, but enters no folder twice, none that the tree lies in, and no training run's.
FolderListing list_tree(const Tree& tree, const DataRequest& request);
FolderListing list_images(const Path& folder);

}  // namespace ddpm
