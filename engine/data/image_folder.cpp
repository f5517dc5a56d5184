// Images that are files of their own.
#include "engine/data/arrangement.h"
#include "engine/data/image_set.h"
#include "engine/data/parallel.h"

namespace ddpm {
namespace {

// The first `count` of `files` are the images.
Source image_source(std::vector<std::string> files, int64_t count, Catalogue known) {
  std::vector<std::string> notices = std::exchange(known.notices, {});
  return {std::move(files), std::move(notices),
          [known, count](const Source& source, const DataRequest& request, ImageSink& sink) {
            const auto visit = [&](const VisitImage& use) {
              for_each_in_parallel(count, request.threads,
                                   [&](int64_t i) { use(i, {source.files[i]}); });
            };
            Catalogue catalogue = known;
            decode_image_set(count, visit, request, sink, catalogue.notices);
            return catalogue;
          }};
}

}  // namespace

Source image_file_source(const Path& path) { return image_source({path}, 1, Catalogue()); }

Source image_folder_source(const DataRequest& request) {
  const Path& folder = request.path;
  FolderListing listing = list_images(folder, [&](const Path& inside) {
    std::error_code missing;
    return std::filesystem::equivalent(inside, request.leave_out, missing) ||
           (request.rules > 1 && is_run_folder(inside));
  });
  Catalogue catalogue = arrange_images(
      listing,
      [&](const std::string& name) { return read_text(folder / name, max_metadata_bytes); },
      request, /*is_archive=*/false);
  std::vector<std::string> files = std::move(listing.images);
  const int64_t count = std::ssize(files);
  files.insert(files.end(), listing.metadata.begin(), listing.metadata.end());
  const std::string prefix = folder / "";
  for (std::string& file : files) file.insert(0, prefix);
  return image_source(std::move(files), count, std::move(catalogue));
}

}  // namespace ddpm
