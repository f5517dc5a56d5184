// A folder of the disk as a Tree.
#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "engine/data/parallel.h"
#include "engine/data/tree.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

std::string identity_on_disk(const Path& folder) {
  struct stat status {};
  if (::stat(folder.c_str(), &status) != 0) return folder;
  return fmt::format("{}:{}", status.st_dev, status.st_ino);
}

class FolderTree : public Tree {
 public:
  explicit FolderTree(Path root) : root_(std::move(root)) {}

  bool is_archive() const override { return false; }

  Path path_of(std::string_view name) const override { return name.empty() ? root_ : root_ / name; }

  std::vector<TreeEntry> entries_in(const std::string& name) const override {
    const Path folder = path_of(name);
    const std::unique_ptr<DIR, int (*)(DIR*)> handle(::opendir(folder.c_str()), ::closedir);
    if (!handle) fail_from_errno("list", folder);
    std::vector<TreeEntry> entries;
    for (;;) {
      errno = 0;
      const dirent* found = ::readdir(handle.get());
      if (found == nullptr) break;
      TreeEntry entry = {found->d_name};
      if (entry.name == "." || entry.name == "..") continue;
      if (std::error_code dangling; found->d_type != DT_REG) {
        entry.is_folder = std::filesystem::is_directory(folder / entry.name, dangling);
        entry.is_link =
            entry.is_folder && std::filesystem::is_symlink(folder / entry.name, dangling);
      }
      entries.push_back(std::move(entry));
    }
    if (errno != 0) fail_from_errno("list", folder);
    std::sort(entries.begin(), entries.end(),
              [](const TreeEntry& a, const TreeEntry& b) { return a.name < b.name; });
    return entries;
  }

  std::string identity_of(const std::string& folder) const override {
    return identity_on_disk(path_of(folder));
  }

  std::vector<std::string> surroundings() const override {
    std::vector<std::string> identities;
    std::error_code unreadable;
    Path above;
    for (const Path& part : std::filesystem::canonical(root_, unreadable)) {
      identities.push_back(identity_on_disk(above /= part));
    }
    return identities;
  }

  void visit(TreeNames names, int threads, const VisitFile& use) const override {
    for_each_in_parallel(std::ssize(names), threads,
                         [&](int64_t i) { use(i, {path_of(names[i])}); });
  }

  std::vector<NamedFile> on_disk(TreeNames names) const override {
    std::vector<NamedFile> files;
    for (const std::string_view name : names) files.emplace_back(path_of(name));
    return files;
  }

 private:
  Path root_;
};

}  // namespace

std::string TreeFile::contents(size_t limit) const {
  if (!bytes) return read_text(path, limit);
  DDPM_REQUIRE(bytes->size() <= limit, "{} is too large: it has {} bytes, and the limit is {}",
               shown(path), bytes->size(), limit);
  return std::string(*bytes);
}

std::unique_ptr<Tree> folder_tree(Path folder) {
  return std::make_unique<FolderTree>(std::move(folder));
}

}  // namespace ddpm
