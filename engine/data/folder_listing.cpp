#include "engine/data/folder_listing.h"

#include <algorithm>
#include <deque>
#include <set>

#include "engine/data/metadata.h"
#include "engine/data/source.h"
#include "engine/io/archive.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

bool is_run_folder(const std::vector<TreeEntry>& entries) {
  const auto has = [&](std::string_view name) {
    return std::any_of(entries.begin(), entries.end(),
                       [&](const TreeEntry& entry) { return entry.name == name; });
  };
  return has("checkpoints") && (has("options.toml") || has("resolved-options.toml"));
}

class TreeWalk {
 public:
  TreeWalk(const Tree& tree, const DataRequest& request) : tree_(tree), request_(request) {
    // A link to one of these would bring in all that lies around the data.
    for (std::string& above : tree.surroundings()) entered_.insert(std::move(above));
    if (!request.leave_out.empty())
      entered_.insert(folder_tree(request.leave_out)->identity_of(""));
    add_entries("", tree.entries_in(""));
    // Links wait until now, so that a folder with two names is known by its real one.
    for (; !links_.empty(); links_.pop_front()) enter(links_.front());
    for (auto* names :
         {&listing.images, &listing.metadata, &listing.sidecars, &listing.arrays, &listing.tars}) {
      std::sort(names->begin(), names->end());
    }
  }

  FolderListing listing;

 private:
  void enter(const std::string& folder) {
    if (!entered_.insert(tree_.identity_of(folder)).second) return;
    DDPM_REQUIRE(folder.size() <= 2 * max_member_name_bytes,
                 "the links in {} make paths of over {} bytes, which is the limit",
                 shown(tree_.path_of("")), 2 * max_member_name_bytes);
    const std::vector<TreeEntry> entries = tree_.entries_in(folder);
    const bool skips_runs = rules_.skips_runs && (rules_.walks_archives || !tree_.is_archive());
    if (!skips_runs || !is_run_folder(entries)) add_entries(folder, entries);
  }

  void add_entries(const std::string& folder, const std::vector<TreeEntry>& entries) {
    for (const TreeEntry& entry : entries) {
      if (entry.name != ".." && is_system_litter(entry.name)) continue;
      std::string name;
      name.reserve(folder.size() + entry.name.size());  // no more, as there may be millions
      name.append(folder).append(entry.name);
      if (!entry.is_folder) {
        add_file(std::move(name), entry.name);
      } else if (entry.is_link) {
        links_.push_back(name + '/');
      } else {
        enter(name + '/');
      }
    }
  }

  void add_file(std::string name, const std::string& own_name) {
    if (has_image_ending(own_name)) return listing.images.push_back(std::move(name));
    if (is_metadata_name(own_name, request_)) return listing.metadata.push_back(std::move(name));
    if (is_sidecar_name(own_name, request_)) return listing.sidecars.push_back(std::move(name));
    if (listing.other_files++ == 0) listing.first_other_file = name;
    if (has_tar_ending(own_name)) {
      listing.tars.push_back(std::move(name));
    } else if (may_be_array_file(own_name) && listing.arrays.size() <= max_array_files) {
      listing.arrays.push_back(std::move(name));
    }
  }

  const Tree& tree_;
  const DataRequest& request_;
  DataRules rules_{request_.rules};
  std::set<std::string> entered_;
  std::deque<std::string> links_;
};

}  // namespace

bool has_image_ending(std::string_view name) {
  static const std::set<std::string> endings = {
      ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe",  ".jpeg",
      ".jpg",  ".jxl", ".pgm", ".png",  ".ppm",  ".tif",  ".tiff", ".webp"};
  const size_t dot = name.rfind('.');
  return dot != std::string_view::npos &&
         endings.contains(lower_case(std::string(name.substr(dot))));
}

std::vector<std::string> names_in(const Path& folder) {
  std::vector<std::string> names;
  for (TreeEntry& entry : folder_tree(folder)->entries_in(""))
    names.push_back(std::move(entry.name));
  return names;
}

bool is_system_litter(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" ||
         name == "$RECYCLE.BIN" || name == "lost+found";
}

FolderListing list_tree(const Tree& tree, const DataRequest& request) {
  return std::move(TreeWalk(tree, request).listing);
}

FolderListing list_images(const Path& folder) {
  return list_tree(*folder_tree(folder), DataRequest());
}

}  // namespace ddpm
