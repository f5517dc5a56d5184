// Finding the image files under a folder, in an order that does not depend on the file system.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/io/file.h"

namespace ddpm {

// By the ending alone, in any letter case. What is inside decides how it is decoded.
bool has_image_ending(std::string_view name);

// The names in `folder`, sorted by their bytes.
std::vector<std::string> names_in(const Path& folder);

// Hidden files, and the folders that macOS, Synology, Windows and fsck leave behind.
bool is_system_litter(const std::string& name);
// dataset.json, metadata.csv or metadata.jsonl, in any folder and letter case.
bool is_metadata_name(const Path& path);
// A training run's, whose previews are no data.
bool is_run_folder(const Path& folder);

struct FolderListing {
  std::vector<std::string> images, metadata;  // relative to the folder, sorted by their bytes
  int64_t other_files = 0;                    // not counting hidden ones
  std::string first_other_file;

  void add(std::string relative);
  void sort();
};

// Follows links, but enters no folder twice, none that `folder` itself lies in, and none that is
// `left_out`.
FolderListing list_images(const Path& folder,
                          const std::function<bool(const Path&)>& left_out = is_run_folder);

}  // namespace ddpm
