// Archives as a Tree. One pass lists their members, and each visit is another, so none is unpacked.
#include <algorithm>
#include <deque>
#include <map>
#include <memory_resource>
#include <mutex>

#include "engine/data/folder_listing.h"
#include "engine/data/parallel.h"
#include "engine/data/source.h"
#include "engine/data/tree.h"
#include "engine/io/archive.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

constexpr size_t max_visited_member_bytes = size_t{256} << 20;

class ArchiveTree : public Tree {
 public:
  ArchiveTree(Path path, DataRules rules) : path_(std::move(path)), rules_(rules) {}

  // Its members' names follow `folder`.
  void add(const NamedFile& file, const std::string& folder) {
    const int32_t first = numbers_;
    archives_.push_back({file, first});
    list_archive(file, rules_.is_strict_with_archives, [&](const ArchiveMember& member) {
      DDPM_REQUIRE(
          !has_image_ending(member.name) || member.size <= max_visited_member_bytes,
          "{} is too large: it has {} bytes, and the limit for an image in an archive is {}",
          shown(file.name / member.name), member.size, max_visited_member_bytes);
      const int32_t number = first + member.number;
      DDPM_REQUIRE(number < max_image_count, "{} holds over {} files, which is the limit",
                   shown(path_), max_image_count);
      numbers_ = std::max(numbers_, number + 1);
      if (member.kind == Kind::hard_link) links_[number] = folder + as_unpacked(member.link);
      if (member.kind == Kind::symbolic_link) links_[number] = member.link;
      const std::string name =
          folder + as_unpacked(member.name) + (member.kind == Kind::folder ? "/" : "");
      auto* kept = static_cast<char*>(names_.allocate(name.size(), 1));
      members_.push_back(
          {{kept, name.copy(kept, name.size())}, number, member.kind, member.may_be_recomposed});
      return true;
    });
  }

  void finish() {
    std::sort(members_.begin(), members_.end(), [](const Member& a, const Member& b) {
      return std::pair(a.name, a.number) < std::pair(b.name, b.number);
    });
    const auto clash = std::adjacent_find(members_.begin(), members_.end(), [](auto& a, auto& b) {
      return a.name == b.name && b.may_be_recomposed && b.kind == Kind::file;
    });
    DDPM_REQUIRE(clash == members_.end() || !rules_.is_strict_with_archives,
                 "{} comes twice, perhaps in two Unicode forms; unpack it and name the folder",
                 shown(path_ / clash->name));
  }

  // As `zip -r photos.zip photos` leaves it.
  void enter_only_folder() {
    std::vector<TreeEntry> entries = entries_in("");
    std::erase_if(entries, [](const TreeEntry& entry) { return is_system_litter(entry.name); });
    if (entries.size() == 1 && entries[0].is_folder) root_ = entries[0].name + '/';
  }

  bool is_archive() const override { return true; }

  Path path_of(std::string_view name) const override {
    return name.empty() ? path_ : path_ / (root_ + std::string(name));
  }

  std::vector<TreeEntry> entries_in(const std::string& name) const override {
    const std::string folder = identity_of(name);
    std::vector<TreeEntry> entries;
    for (auto at = first_from(folder); at != members_.end() && at->name.starts_with(folder);) {
      const std::string_view rest = at->name.substr(folder.size());
      if (const size_t slash = rest.find('/'); slash != std::string_view::npos) {
        entries.push_back({std::string(rest.substr(0, slash)), true});
        at = first_from(folder + entries.back().name + static_cast<char>('/' + 1));
        continue;
      }
      // Of a name that comes twice only the last counts, as when it is unpacked.
      const Member& member = *at++;
      if (rest.empty() || (at != members_.end() && at->name == member.name)) continue;
      if (member.kind != Kind::file && !rules_.walks_archives && !has_image_ending(rest)) continue;
      const bool is_folder =
          member.kind == Kind::symbolic_link && rules_.walks_archives && is_link_to_folder(member);
      entries.push_back({std::string(rest), is_folder, is_folder});
    }
    std::stable_sort(entries.begin(), entries.end(),
                     [](const TreeEntry& a, const TreeEntry& b) { return a.name < b.name; });
    return entries;
  }

  // Its name without links, or `outside`.
  std::string identity_of(const std::string& folder) const override {
    const std::string real = follow(root_ + folder);
    return real.empty() || real == outside ? real : real + '/';
  }

  std::vector<std::string> surroundings() const override { return {"", outside, root_}; }

  // The threads take turns to read, and use what they have read side by side.
  void visit(TreeNames names, int threads, const VisitFile& use) const override {
    Pass pass(*this, names);
    std::mutex mutex;
    bool has_ended = false;
    for_each_in_parallel(std::max(threads, 1), threads, [&](int64_t /*thread*/) {
      for (std::string bytes;;) {
        std::unique_lock lock(mutex);
        if (std::exchange(has_ended, true)) return;  // it stays so if reading throws
        const std::span<const Wanted> same = pass.next();
        if (same.empty()) return;
        DDPM_REQUIRE(pass.size <= max_visited_member_bytes,
                     "{} is too large: it has {} bytes, and the limit is {}",
                     shown(path_of(names[same[0].index])), pass.size, max_visited_member_bytes);
        bytes.clear();
        pass.reader->read([&](Bytes piece) {
          bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
        });
        has_ended = false;
        lock.unlock();
        for (const Wanted& one : same) use(one.index, {path_of(names[one.index]), bytes});
      }
    });
  }

  std::vector<NamedFile> on_disk(TreeNames names) const override {
    std::vector<NamedFile> files;
    for (const std::string_view name : names) files.emplace_back(path_of(name));
    Pass pass(*this, names);
    for (std::span<const Wanted> same; !(same = pass.next()).empty();) {
      ScratchFile& file = unpacked_.emplace_back(static_cast<double>(pass.size),
                                                 "unpacking " + shown(files[same[0].index].name));
      pass.reader->read([&](Bytes piece) { file.write(piece); });
      for (const Wanted& one : same) files[one.index].place = file.place();
    }
    return files;
  }

 private:
  using Kind = ArchiveMember::Kind;
  static constexpr const char* outside = "/";

  struct Member {
    std::string_view name;  // a folder's ends in "/"
    int32_t number;         // counted through all the archives
    Kind kind;
    bool may_be_recomposed;
  };
  struct Archive {
    NamedFile file;
    int32_t first_number;
  };
  struct Wanted {
    int32_t number, index;
  };

  // Goes once through the archives, to the members that hold the bytes of `names`.
  class Pass {
   public:
    Pass(const ArchiveTree& tree, TreeNames names) : tree_(tree), wanted_(names.size()) {
      for (int32_t i = 0; i < std::ssize(names); ++i)
        wanted_[i] = {tree.stored_member_of(names[i]), i};
      std::sort(wanted_.begin(), wanted_.end(),
                [](Wanted a, Wanted b) { return a.number < b.number; });
    }

    // Those that the next member serves. None at the end.
    std::span<const Wanted> next() {
      const size_t first = done_;
      if (first == wanted_.size()) return {};
      const int32_t number = wanted_[first].number;
      while (done_ < wanted_.size() && wanted_[done_].number == number) ++done_;
      const std::vector<Archive>& archives = tree_.archives_;
      for (; archive_ + 1 < archives.size() && archives[archive_ + 1].first_number <= number;) {
        ++archive_;
        reader.reset();
      }
      if (!reader) reader.emplace(archives[archive_].file);
      size = reader->go_to(number - archives[archive_].first_number);
      return std::span(wanted_).subspan(first, done_ - first);
    }

    std::optional<ArchiveReader> reader;
    uint64_t size = 0;

   private:
    const ArchiveTree& tree_;
    std::vector<Wanted> wanted_;
    size_t done_ = 0, archive_ = 0;
  };

  // Unpacking drops the ".." in front.
  std::string as_unpacked(std::string_view name) const {
    while (rules_.walks_archives && name.starts_with("../")) name.remove_prefix(3);
    return std::string(name);
  }

  std::deque<Member>::const_iterator first_from(std::string_view name) const {
    return std::partition_point(members_.begin(), members_.end(),
                                [&](const Member& member) { return member.name < name; });
  }

  // The last of that name that comes before the member `end`, or else null.
  const Member* find(std::string_view name, int32_t end = INT32_MAX) const {
    const auto after = std::partition_point(members_.begin(), members_.end(), [&](const Member& m) {
      return std::pair(m.name, m.number) < std::pair(name, end);
    });
    return after != members_.begin() && after[-1].name == name ? &after[-1] : nullptr;
  }

  bool has_folder(const std::string& name) const {
    const auto inside = first_from(name + '/');
    return name.empty() || (inside != members_.end() && inside->name.starts_with(name + '/'));
  }

  // `name` without symbolic links or a "/" at its end, as the system would find it once unpacked.
  // A loop ends at a link.
  std::string follow(std::string name) const {
    if (name.ends_with('/')) name.pop_back();
    if (links_.empty()) return name;
    constexpr int most_links = 40;
    std::string real;
    int hops = 0;
    for (size_t at = 0; at < name.size();) {
      const size_t end = std::min(name.find('/', at), name.size());
      const std::string part = name.substr(at, end - at);
      at = end + 1;
      if (part.empty() || part == ".") continue;
      if (part == ".." && (rules_.walks_archives || hops > 0)) {
        if (real.empty()) return outside;
        real.erase(real.find('/') == std::string::npos ? 0 : real.rfind('/'));
        continue;
      }
      std::string next = real.empty() ? part : fmt::format("{}/{}", real, part);
      const Member* link = find(next);
      if (link == nullptr || link->kind != Kind::symbolic_link || has_folder(next)) {
        real = next;
        if (real.size() > max_member_name_bytes) break;
        continue;
      }
      if (++hops > most_links) return next;
      const std::string& target = links_.at(link->number);
      if (target.starts_with('/')) return outside;
      name.replace(0, end, target);
      at = 0;
    }
    return real;
  }

  // The folder on the disk may have had a class there, and nothing here could tell that it is lost.
  bool is_link_to_folder(const Member& link) const {
    const std::string real = follow(std::string(link.name));
    if (real != outside) return has_folder(real);
    const Path name = link.name;
    if (links_.at(link.number).find_first_not_of("./") == std::string::npos) return true;
    DDPM_REQUIRE(name.has_extension() || std::any_of(name.begin(), name.end(), is_system_litter),
                 "{} is a link to something that is not in the archive; pack it with its links "
                 "followed, as `tar -h` does",
                 shown(path_ / name));
    return false;
  }

  int32_t stored_member_of(std::string_view name) const {
    constexpr int most_hard_links = 8;
    const Member* member = find(follow(root_ + std::string(name)));
    for (int hop = 0; member && member->kind == Kind::hard_link && hop < most_hard_links; ++hop) {
      const std::string& target = links_.at(member->number);
      const Member* earlier = rules_.walks_archives ? find(target, member->number) : nullptr;
      member = earlier && earlier->kind != Kind::symbolic_link ? earlier : find(follow(target));
    }
    DDPM_REQUIRE(member && member->kind == Kind::file,
                 "{} is a link to something that is not in the archive", shown(path_of(name)));
    return member->number;
  }

  Path path_;
  DataRules rules_;
  std::string root_;
  std::vector<Archive> archives_;
  int32_t numbers_ = 0;
  std::pmr::monotonic_buffer_resource names_;
  std::deque<Member> members_;
  std::map<int32_t, std::string> links_;
  mutable std::deque<ScratchFile> unpacked_;
};

}  // namespace

std::unique_ptr<Tree> archive_tree(const NamedFile& archive, DataRules rules) {
  auto tree = std::make_unique<ArchiveTree>(archive.name, rules);
  tree->add(archive, "");
  tree->finish();
  if (rules.walks_archives) tree->enter_only_folder();
  return tree;
}

std::unique_ptr<Tree> shard_tree(const Tree& outer, TreeNames shards, DataRules rules) {
  auto tree = std::make_unique<ArchiveTree>(outer.path_of(""), rules);
  const std::vector<NamedFile> files = outer.on_disk(shards);
  for (size_t i = 0; i < files.size(); ++i) tree->add(files[i], std::string(shards[i]) + '/');
  tree->finish();
  return tree;
}

}  // namespace ddpm
