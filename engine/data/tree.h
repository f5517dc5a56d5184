// Folders and files by their names, whatever holds them: the disk, a zip, a tar or a set of shards.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/data/rules.h"
#include "engine/io/file.h"

namespace ddpm {

struct TreeEntry {
  std::string name;
  bool is_folder = false;  // or a link to one
  bool is_link = false;    // only told of folders
};

// A file on the disk, or the bytes of an archive's member with the path that names it.
struct TreeFile {
  Path path;
  std::optional<std::string_view> bytes = std::nullopt;

  // Refuses more than `limit` bytes.
  std::string contents(size_t limit) const;
};

using TreeNames = std::span<const std::string_view>;
using VisitFile = std::function<void(int64_t index, const TreeFile&)>;

// A name is a path from the tree's root. A folder's ends in "/", and the root's is empty.
class Tree {
 public:
  virtual ~Tree() = default;

  virtual bool is_archive() const = 0;
  // What a message calls it.
  virtual Path path_of(std::string_view name) const = 0;
  // Sorted by the bytes of their names.
  virtual std::vector<TreeEntry> entries_in(const std::string& folder) const = 0;
  // The same for each name of one folder.
  virtual std::string identity_of(const std::string& folder) const = 0;
  // The identities of the folders that the tree lies in.
  virtual std::vector<std::string> surroundings() const = 0;

  // Calls `use` once for each name, in any order and from any thread.
  virtual void visit(TreeNames names, int threads, const VisitFile& use) const = 0;
  // For readers that need a file of the disk. What has to be unpacked lasts as long as the tree.
  virtual std::vector<NamedFile> on_disk(TreeNames names) const = 0;
};

std::unique_ptr<Tree> folder_tree(Path folder);
std::unique_ptr<Tree> archive_tree(const NamedFile& archive, DataRules rules);
// Each of these tars of `outer` is a folder in it, under its own name.
std::unique_ptr<Tree> shard_tree(const Tree& outer, TreeNames shards, DataRules rules);

}  // namespace ddpm
