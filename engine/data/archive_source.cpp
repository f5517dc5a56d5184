// Data in a zip or tar archive. Images are read in place: once to list them, once for their sizes
// and once for their pixels.
#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

#include "engine/data/arrangement.h"
#include "engine/data/image_set.h"
#include "engine/data/parallel.h"
#include "engine/io/archive.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

constexpr size_t max_archived_image_bytes = size_t{256} << 20;

bool lies_in_litter(const std::string& name) {
  const Path path = name;
  return std::any_of(path.begin(), path.end(),
                     [](const Path& part) { return part != ".." && is_system_litter(part); });
}

struct ArchiveIndex {
  FolderListing listing;
  std::map<std::string, std::string> metadata, links;
  // Of a name that comes twice only the last counts, as when it is unpacked.
  std::map<std::string, int64_t> last_of_repeated;
};

ArchiveIndex index_archive(const Path& path) {
  ArchiveIndex index;
  ArchiveReader reader(path);
  size_t metadata_bytes = 0;
  while (const std::optional<ArchiveMember> member = reader.next()) {
    if (lies_in_litter(member->name)) continue;
    index.listing.add(member->name);
    if (!member->link.empty()) index.links[member->name] = member->link;
    if (is_metadata_name(member->name)) {
      metadata_bytes +=
          (index.metadata[member->name] = reader.text(max_metadata_bytes - metadata_bytes)).size();
    }
    DDPM_REQUIRE(!has_image_ending(member->name) || member->size <= max_archived_image_bytes,
                 "{} is too large: it has {} bytes, and the limit for an image in an archive is {}",
                 shown(path / member->name), member->size, max_archived_image_bytes);
  }
  index.listing.sort();
  return index;
}

// The images of an archive, by the members that hold their bytes.
class ArchivedImages {
 public:
  ArchivedImages(Path path, const ArchiveIndex& index)
      : path_(std::move(path)), index_(index), by_member_(index.listing.images.size()) {
    std::iota(by_member_.begin(), by_member_.end(), 0);
    std::sort(by_member_.begin(), by_member_.end(),
              [&](int64_t a, int64_t b) { return member_of(a) < member_of(b); });
  }

  // The threads take turns to read, and decode side by side.
  void visit(int threads, const VisitImage& use) const {
    ArchiveReader reader(path_);
    std::vector<bool> is_done(by_member_.size());
    std::mutex mutex;
    bool has_ended = false;
    for_each_in_parallel(threads, threads, [&](int64_t /*thread*/) {
      for (std::string bytes;;) {
        std::unique_lock lock(mutex);
        if (std::exchange(has_ended, true)) return;  // it stays so if reading throws
        const std::optional<ArchiveMember> member = reader.next();
        if (!member) return;
        const std::span<const int64_t> images = images_in(*member);
        if (!images.empty()) bytes = reader.text(max_archived_image_bytes);
        for (const int64_t image : images) is_done[image] = true;
        has_ended = false;
        lock.unlock();
        for (const int64_t image : images)
          use(image, {path_ / index_.listing.images[image], bytes});
      }
    });
    const auto missed = std::find(is_done.begin(), is_done.end(), false);
    DDPM_REQUIRE(missed == is_done.end(), "{} is a link to something that is not in the archive",
                 shown(path_ / index_.listing.images[missed - is_done.begin()]));
  }

 private:
  const std::string& member_of(int64_t image) const {
    constexpr int most_links = 8;
    const std::string* name = &index_.listing.images[image];
    for (int hop = 0; hop < most_links && index_.links.contains(*name); ++hop) {
      name = &index_.links.at(*name);
    }
    return *name;
  }

  std::span<const int64_t> images_in(const ArchiveMember& member) const {
    const auto last = index_.last_of_repeated.find(member.name);
    if (!member.link.empty() ||
        (last != index_.last_of_repeated.end() && last->second != member.number)) {
      return {};
    }
    const auto first =
        std::partition_point(by_member_.begin(), by_member_.end(),
                             [&](int64_t image) { return member_of(image) < member.name; });
    return {first, std::find_if(first, by_member_.end(),
                                [&](int64_t image) { return member_of(image) != member.name; })};
  }

  Path path_;
  const ArchiveIndex& index_;
  std::vector<int64_t> by_member_;
};

bool may_be_array_file(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.ends_with(".bin") || lower.ends_with(".npy") || lower.ends_with(".npz") ||
         lower.ends_with(".meta.txt") || lower.ends_with("_names.txt") ||
         lower.find("-ubyte") != std::string::npos;
}

// CIFAR, IDX and NumPy files are read at any offset, so they are unpacked while they are decoded.
std::optional<Catalogue> decode_array_files(const DataRequest& request, ImageSink& sink) {
  std::vector<ScratchFile> unpacked;
  FilesByName files;
  ArchiveReader reader(request.path);
  while (const std::optional<ArchiveMember> member = reader.next()) {
    const Path name = Path(member->name).filename();
    if (lies_in_litter(member->name) || !member->link.empty() || !may_be_array_file(name)) continue;
    DDPM_REQUIRE(!files.contains(name), "{} holds several files called {}; unpack it and name one",
                 shown(request.path), shown(name));
    constexpr size_t most_files = 1000;
    DDPM_REQUIRE(files.size() < most_files, "{} holds over {} array files, which is the limit",
                 shown(request.path), most_files);
    ScratchFile& file =
        unpacked.emplace_back(static_cast<double>(member->size), "unpacking " + shown(name));
    reader.read([&](Bytes bytes) { file.write(bytes); });
    files.emplace(name, NamedFile(request.path / name, file.place()));
  }
  if (files.empty()) return {};
  const NamedFile& first = files.begin()->second;
  std::optional<Source> source = array_set_source(files, request.path);
  if (!source && files.size() == 1) source = array_file_source(first, request.rules);
  if (!source && first.name.extension() == ".npy") source = npz_source(request.path, request.rules);
  if (!source) return {};
  Catalogue catalogue = source->decode(*source, request, sink);
  catalogue.notices.insert(catalogue.notices.end(), source->notices.begin(), source->notices.end());
  return catalogue;
}

Catalogue decode_archive(const Source& /*source*/, const DataRequest& request, ImageSink& sink) {
  ArchiveIndex index = index_archive(request.path);
  if (index.listing.images.empty()) {
    if (auto catalogue = decode_array_files(request, sink)) return std::move(*catalogue);
  }
  std::vector<std::string>& names = index.listing.images;
  for (size_t i = 1; i < names.size(); ++i) {
    if (names[i] == names[i - 1]) index.last_of_repeated[names[i]] = 0;
  }
  if (!index.last_of_repeated.empty()) {
    names.erase(std::unique(names.begin(), names.end()), names.end());
    for (ArchiveReader reader(request.path); const auto member = reader.next();) {
      const auto repeated = index.last_of_repeated.find(member->name);
      if (repeated != index.last_of_repeated.end()) repeated->second = member->number;
    }
  }
  Catalogue catalogue = arrange_images(
      index.listing, [&](const std::string& name) { return index.metadata.at(name); }, request,
      /*is_archive=*/true);
  index.metadata.clear();
  const ArchivedImages images(request.path, index);
  decode_image_set(
      std::ssize(names),
      [&](const VisitImage& use) { images.visit(std::max(request.threads, 1), use); }, request,
      sink, catalogue.notices);
  return catalogue;
}

}  // namespace

Source archive_source(const Path& path) { return {{path}, {}, decode_archive}; }

}  // namespace ddpm
