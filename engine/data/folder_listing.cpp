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

// Hidden files, and the folders that macOS, Synology, Windows and fsck leave behind.
bool is_system_litter(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" ||
         name == "$RECYCLE.BIN" || name == "lost+found";
}

class FolderWalk {
 public:
  explicit FolderWalk(Path root) : root_(std::move(root)) {
    // A link to one of these would bring in all that lies around the data.
    std::error_code unreadable;
    Path above;
    for (const Path& part : std::filesystem::canonical(root_, unreadable)) is_new(above /= part);
    enter("");
    // Links wait until now, so that a folder with two names is known by its real one.
    for (; !links_.empty(); links_.pop_front()) {
      if (is_new(root_ / links_.front())) enter(links_.front() + '/');
    }
    std::sort(listing.images.begin(), listing.images.end());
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
        if (std::filesystem::is_symlink(root_ / relative, dangling)) {
          links_.push_back(relative);
        } else if (is_new(root_ / relative)) {
          enter(relative + '/');
        }
      } else if (has_image_ending(name)) {
        listing.images.push_back(std::move(relative));
      } else if (listing.other_files++ == 0) {
        listing.first_other_file = relative;
      }
    }
  }

  Path root_;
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

FolderListing list_images(const Path& folder) { return std::move(FolderWalk(folder).listing); }

}  // namespace ddpm
