#include "engine/data/folder_listing.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <memory>
#include <set>

#include "engine/io/text.h"

namespace ddpm {
namespace {

struct FolderEntry {
  std::string name;
  unsigned char type;  // as in dirent
};

std::vector<FolderEntry> entries_in(const Path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> handle(::opendir(folder.c_str()), ::closedir);
  if (!handle) fail_from_errno("list", folder);
  std::vector<FolderEntry> entries;
  for (;;) {
    errno = 0;
    const dirent* entry = ::readdir(handle.get());
    if (entry == nullptr) break;
    entries.push_back({entry->d_name, entry->d_type});
  }
  if (errno != 0) fail_from_errno("list", folder);
  std::sort(entries.begin(), entries.end(),
            [](const FolderEntry& a, const FolderEntry& b) { return a.name < b.name; });
  return entries;
}

class FolderWalk {
 public:
  FolderWalk(Path root, const std::function<bool(const Path&)>& left_out)
      : root_(std::move(root)), left_out_(left_out) {
    // A link to one of these would bring in all that lies around the data.
    std::error_code unreadable;
    Path above;
    for (const Path& part : std::filesystem::canonical(root_, unreadable)) is_new(above /= part);
    enter("");
    // Links wait until now, so that a folder with two names is known by its real one.
    for (; !links_.empty(); links_.pop_front()) {
      if (is_new(root_ / links_.front())) enter(links_.front() + '/');
    }
    listing.sort();
  }

  FolderListing listing;

 private:
  bool is_new(const Path& folder) {
    struct stat status {};
    return ::stat(folder.c_str(), &status) != 0 ||
           entered_.emplace(status.st_dev, status.st_ino).second;
  }

  void enter(const std::string& prefix) {
    for (const auto& [name, type] : entries_in(root_ / prefix)) {
      if (is_system_litter(name)) continue;
      std::string relative = prefix + name;
      std::error_code dangling;
      if (type != DT_REG && std::filesystem::is_directory(root_ / relative, dangling)) {
        if (left_out_(root_ / relative)) continue;
        if (std::filesystem::is_symlink(root_ / relative, dangling)) {
          links_.push_back(relative);
        } else if (is_new(root_ / relative)) {
          enter(relative + '/');
        }
      } else {
        listing.add(std::move(relative));
      }
    }
  }

  Path root_;
  const std::function<bool(const Path&)>& left_out_;
  std::set<std::pair<dev_t, ino_t>> entered_;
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
  for (FolderEntry& entry : entries_in(folder)) names.push_back(std::move(entry.name));
  return names;
}

bool is_system_litter(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" ||
         name == "$RECYCLE.BIN" || name == "lost+found";
}

bool is_metadata_name(const Path& path) {
  const std::string name = lower_case(path.filename());
  return name == "dataset.json" || name == "metadata.csv" || name == "metadata.jsonl";
}

bool is_run_folder(const Path& folder) {
  std::error_code missing;
  const auto has = [&](const char* name) {
    return std::filesystem::exists(folder / name, missing);
  };
  return (has("options.toml") || has("resolved-options.toml")) && has("checkpoints");
}

void FolderListing::add(std::string relative) {
  if (has_image_ending(relative)) {
    images.push_back(std::move(relative));
  } else if (is_metadata_name(relative)) {
    metadata.push_back(std::move(relative));
  } else if (other_files++ == 0) {
    first_other_file = std::move(relative);
  }
}

void FolderListing::sort() {
  std::sort(images.begin(), images.end());
  std::sort(metadata.begin(), metadata.end());
}

FolderListing list_images(const Path& folder, const std::function<bool(const Path&)>& left_out) {
  return std::move(FolderWalk(folder, left_out).listing);
}

}  // namespace ddpm
