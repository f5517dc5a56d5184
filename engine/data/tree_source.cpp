// What a tree gives: a set of arrays, its images, or those of its shards.
#include <algorithm>
#include <set>

#include "engine/data/arrangement.h"
#include "engine/data/folder_listing.h"
#include "engine/data/image_set.h"
#include "engine/data/shards.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

using SharedTree = std::shared_ptr<const Tree>;
using NameList = std::vector<std::string>;

std::vector<std::string_view> views_of(std::span<const std::string> names, size_t skipped = 0) {
  std::vector<std::string_view> views(names.begin(), names.end());
  for (std::string_view& view : views) view.remove_prefix(skipped);
  return views;
}

NameList paths_of(const Tree& tree, const NameList& names) {
  NameList paths;
  for (const std::string& name : names) paths.push_back(tree.path_of(name));
  return paths;
}

// A source that is found only once the cache has failed to serve, since finding it takes time.
Source deferred_source(NameList files, std::function<Source(const DataRequest&)> find) {
  return {std::move(files),
          {},
          [find = std::move(find)](const Source&, const DataRequest& request, ImageSink& sink) {
            const Source inner = find(request);
            Catalogue catalogue = inner.decode(inner, request, sink);
            catalogue.notices.insert(catalogue.notices.begin(), inner.notices.begin(),
                                     inner.notices.end());
            return catalogue;
          }};
}

// The deepest folder that holds them all. They are sorted.
std::string folder_around(const NameList& names) {
  const std::string &first = names.front(), &last = names.back();
  const std::string alike(
      first.begin(), std::mismatch(first.begin(), first.end(), last.begin(), last.end()).first);
  return alike.substr(0, alike.rfind('/') + 1);
}

NameList members_of_array_set(const NameList& names) {
  NameList members;
  bool has_images = false;
  for (const std::string& name : names) {
    const ArraySetRole role = array_set_role(Path(name).filename());
    if (role != ArraySetRole::none) members.push_back(name);
    has_images |= role == ArraySetRole::images;
  }
  return has_images ? members : NameList();
}

[[noreturn]] void refuse_tree_without_images(const Tree& tree, const std::string& other_file) {
  const std::string root = shown(tree.path_of(""));
  DDPM_REQUIRE(
      !other_file.empty(),
      "{} holds no images: it is empty; name a folder of PNG, JPEG, WebP, TIFF or BMP files", root);
  fail(
      "{} holds no images, only other files such as {}; name an .npy or .npz file itself, an "
      "archive, or a folder of IDX or CIFAR files",
      root, shown(tree.path_of(other_file)));
}

Source arrays_in_tree(const SharedTree& tree, const NameList& names, const DataRequest& asked) {
  refuse_label_column(asked);
  DDPM_REQUIRE(names.size() <= max_array_files, "{} holds over {} array files, which is the limit",
               shown(tree->path_of("")), max_array_files);
  return deferred_source(paths_of(*tree, names), [tree, names](const DataRequest& request) {
    const std::string around = folder_around(names);
    const Path folder = tree->path_of(around.substr(0, around.size() - 1));
    const std::vector<NamedFile> files = tree->on_disk(views_of(names));
    FilesByName by_name, by_path;
    for (size_t i = 0; i < names.size(); ++i) {
      const Path name = files[i].name.filename();
      DDPM_REQUIRE(by_name.emplace(name, files[i]).second,
                   "{} holds several files called {}; name one, or the folder of one",
                   shown(folder), shown(name));
      if (name.extension() == ".npy") by_path.emplace(names[i].substr(around.size()), files[i]);
    }
    if (std::optional<Source> set = array_set_source(by_name, folder)) return std::move(*set);
    if (files.size() == 1) return array_file_source(files[0], request);
    if (by_path.empty()) refuse_tree_without_images(*tree, names[0]);
    return npy_set_source(by_path, folder, request);
  });
}

std::vector<Original> originals_of(TreeNames used, TreeNames all) {
  std::vector<Original> originals;
  originals.reserve(all.size());
  for (const std::string_view name : used) originals.push_back({std::string(name)});
  const std::set<std::string_view> taken(used.begin(), used.end());
  for (const std::string_view name : all) {
    if (!taken.contains(name)) originals.push_back({std::string(name)});
  }
  return originals;
}

// The files are named with `prefix` in front, so that no second list of them is kept.
Source images_in_tree(const SharedTree& tree, FolderListing listing, const std::string& prefix,
                      const NameList& shards) {
  Source source;
  if (const std::string other = shown(tree->path_of(listing.first_other_file));
      listing.other_files > 0) {
    source.notices.push_back(listing.other_files == 1
                                 ? fmt::format("skipped {}, which is not an image", other)
                                 : fmt::format("skipped {} files that are not images, such as {}",
                                               listing.other_files, other));
  }
  const size_t images = listing.images.size(), metadata = listing.metadata.size();
  source.files = std::move(listing.images);
  for (NameList* names : {&listing.metadata, &listing.sidecars}) {
    std::move(names->begin(), names->end(), std::back_inserter(source.files));
  }
  for (std::string& file : source.files) {
    if (!prefix.empty()) file = fmt::format("{}{}", prefix, file);  // insert would double its room
  }
  source.decode = [=, tars = listing.tars, skipped = prefix.size()](
                      const Source& self, const DataRequest& request, ImageSink& sink) {
    const std::span<const std::string> files = self.files;
    TreeContents contents = {views_of(files.first(images), skipped),
                             views_of(files.subspan(images, metadata), skipped),
                             views_of(files.subspan(images + metadata), skipped), views_of(shards)};
    if (DataRules{request.rules}.reads_webdataset && shards.empty()) {
      refuse_shards_beside_images(*tree, views_of(tars), contents.images);
    }
    Catalogue catalogue = request.is_flat ? Catalogue() : arrange_images(*tree, contents, request);
    if (lists_originals(request))
      catalogue.originals = originals_of(contents.images, views_of(files.first(images), skipped));
    const auto visit = [&](const VisitFile& use) {
      tree->visit(contents.images, request.threads, use);
    };
    decode_image_set(std::ssize(contents.images), visit, request, sink, catalogue);
    return catalogue;
  };
  return source;
}

Source shards_in_tree(const SharedTree& tree, const FolderListing& listing) {
  refuse_unlike_shards(*tree, views_of(listing.tars));
  return deferred_source(
      paths_of(*tree, listing.tars),
      [tree, shards = listing.tars, metadata = listing.metadata](const DataRequest& request) {
        refuse_metadata_beside_shards(*tree, views_of(metadata), request);
        const SharedTree inside = shard_tree(*tree, views_of(shards), {request.rules});
        FolderListing found = list_tree(*inside, request);
        if (found.images.empty()) refuse_tree_without_images(*tree, shards[0]);
        return images_in_tree(inside, std::move(found), "", shards);
      });
}

Source tree_source(const SharedTree& tree, const DataRequest& request, const std::string& prefix) {
  const DataRules rules = {request.rules};
  NameList top;
  for (TreeEntry& entry : tree->entries_in("")) {
    if (!entry.is_folder && may_be_array_file(entry.name)) top.push_back(std::move(entry.name));
  }
  if (const NameList set = members_of_array_set(top);
      !set.empty() && (rules.walks_archives || !tree->is_archive())) {
    return arrays_in_tree(tree, set, request);
  }

  FolderListing listing = list_tree(*tree, request);
  const NameList& images = listing.images;
  // Images that lie with a set of arrays are its previews.
  if (const NameList set = members_of_array_set(listing.arrays);
      !set.empty() && (images.empty() || (rules.walks_archives &&
                                          folder_around(images).starts_with(folder_around(set))))) {
    return arrays_in_tree(tree, set, request);
  }
  if (!images.empty()) return images_in_tree(tree, std::move(listing), prefix, {});
  if (rules.reads_webdataset && listing.tars.size() > (listing.arrays.empty() ? 0 : 1)) {
    return shards_in_tree(tree, listing);
  }
  if (!listing.arrays.empty()) return arrays_in_tree(tree, listing.arrays, request);
  refuse_tree_without_images(
      *tree, listing.metadata.empty() ? listing.first_other_file : listing.metadata[0]);
}

}  // namespace

Source folder_source(const DataRequest& request) {
  return tree_source(folder_tree(request.path), request, request.path / "");
}

Source archive_source(const Path& path) {
  return deferred_source({path}, [](const DataRequest& request) {
    return tree_source(archive_tree(request.path, {request.rules}), request, "");
  });
}

Source image_file_source(const Path& path) {
  return {{path}, {}, [path](const Source&, const DataRequest& request, ImageSink& sink) {
            Catalogue catalogue;
            if (lists_originals(request)) catalogue.originals.push_back({path.filename()});
            decode_image_set(
                1, [&](const VisitFile& use) { use(0, {path}); }, request, sink, catalogue);
            return catalogue;
          }};
}

}  // namespace ddpm
