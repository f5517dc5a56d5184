// Finding the image files under a folder, in an order that does not depend on the file system.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/io/file.h"

namespace ddpm {

// By the ending alone, in any letter case. What is inside decides how it is decoded.
bool has_image_ending(std::string_view name);

// The names in `folder`, sorted by their bytes.
std::vector<std::string> names_in(const Path& folder);

struct FolderListing {
  std::vector<std::string> images;  // relative to the folder, sorted by their bytes
  int64_t other_files = 0;          // not counting hidden ones
  std::string first_other_file;
};

// Follows links, but enters no folder twice and none that `folder` itself lies in.
FolderListing list_images(const Path& folder);

}  // namespace ddpm
