#include "engine/data/source.h"

#include <algorithm>

#include "engine/data/folder_listing.h"
#include "engine/data/rules.h"
#include "engine/io/archive.h"
#include "engine/io/byte_stream.h"
#include "engine/io/file_kind.h"
#include "engine/io/npy.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

// CIFAR has no magic number, and its pixels can look like any other format's.
bool is_cifar_file(const NamedFile& file) {
  const uint64_t size = InputFile(file).size();
  return lower_case(file.name.filename()).ends_with(".bin") &&
         (size % 3073 == 0 || size % 3074 == 0);
}

bool is_archive(const Path& path, int rules) {
  const std::string name = lower_case(path.filename());
  if (is_cifar_file(path) || name.ends_with(".npz")) return false;
  const std::string start = open_stream(path)->text(512);
  if (is_zip(start)) {
    if (name.ends_with(".zip") && DataRules{rules}.zip_is_an_archive) return true;
    const std::vector<std::string> members = zip_member_names(path);
    return std::none_of(members.begin(), members.end(),
                        [](const std::string& member) { return member.ends_with(".npy"); });
  }
  constexpr size_t tar_magic_at = 257;
  if (start.find("ustar", tar_magic_at) == tar_magic_at && !start.starts_with(npy_magic))
    return true;
  return has_tar_ending(name) || name.find(".tar.") != std::string::npos;
}

}  // namespace

void refuse_label_column(const DataRequest& request) {
  DDPM_REQUIRE(request.label_column.empty(), "{} is for images with a metadata file",
               option_name("label_column"));
}

void keep_training_classes(Catalogue& catalogue, bool keeps_numbers) {
  std::vector<int32_t>& labels = catalogue.labels;
  if (labels.empty()) return;
  const auto test = labels.end() - catalogue.test_count;
  const int32_t last_trained = *std::max_element(labels.begin(), test);
  std::vector<bool> is_trained(catalogue.class_names.size()), is_tested(is_trained.size());
  for (auto label = labels.begin(); label != labels.end(); ++label) {
    (label < test ? is_trained : is_tested)[*label] = true;
  }
  std::vector<int32_t> renumbered;
  std::vector<std::string> names;
  std::string dropped, untrained;
  for (int32_t i = 0; i < std::ssize(is_trained); ++i) {
    const bool stays = keeps_numbers ? i <= last_trained : is_trained[i];
    renumbered.push_back(stays ? static_cast<int32_t>(names.size()) : -1);
    if (stays) names.push_back(catalogue.class_names[i]);
    std::string& list = stays ? untrained : dropped;
    if (is_tested[i] && !is_trained[i])
      list += (list.empty() ? "" : ", ") + catalogue.class_names[i];
  }
  for (int32_t& label : labels) label = renumbered[label];
  catalogue.class_names = std::move(names);
  if (!dropped.empty()) {
    catalogue.notices.push_back("left out the classes that only the test split has: " +
                                excerpt(dropped, 200));
  }
  if (!untrained.empty()) {
    catalogue.notices.push_back(
        "only the test split has these classes, so they are never trained: " +
        excerpt(untrained, 200));
  }
}

ArraySetRole array_set_role(const std::string& name) {
  if (name.starts_with('.')) return ArraySetRole::none;
  for (const auto role_of : {idx_role, cifar_role, imagenet_role}) {
    if (const ArraySetRole role = role_of(name); role != ArraySetRole::none) return role;
  }
  return ArraySetRole::none;
}

bool may_be_array_file(const std::string& name) {
  if (has_image_ending(name)) return false;
  const std::string lower = lower_case(name);
  return lower.ends_with(".bin") || lower.ends_with(".npy") || lower.ends_with(".npz") ||
         lower.find("-ubyte") != std::string::npos || array_set_role(name) != ArraySetRole::none;
}

Source array_file_source(const NamedFile& file, const DataRequest& request) {
  if (is_cifar_file(file)) return cifar_file_source(file);
  const Path& path = file.name;
  const std::string name = lower_case(path.filename());
  const std::string start = open_stream(file)->text(512);
  if (start.starts_with(npy_magic)) return npy_source(file);
  if (is_zip(start)) return npz_source(file, request);
  DDPM_REQUIRE(!is_pickle(start),
               "{} is a Python pickle, which is never opened; save its images with np.save, or for "
               "CIFAR fetch the binary version (cifar-10-binary.tar.gz)",
               shown(path));
  if (name.ends_with(".bin")) return cifar_file_source(file);
  if (name.ends_with(".npy")) return npy_source(file);
  DDPM_REQUIRE(start.starts_with(std::string(2, '\0')) || name.find("idx") != std::string::npos,
               "cannot tell what {} is: it starts with \"{}\"; {} takes a folder or a zip or tar "
               "archive of images, IDX, binary CIFAR, .npy or .npz",
               shown(path), excerpt(start, 16), option_name("data"));
  return idx_file_source(file);
}

std::optional<Source> array_set_source(const FilesByName& files, const Path& folder) {
  if (auto source = idx_set_source(files, folder)) return source;
  if (auto source = cifar_set_source(files, folder)) return source;
  return imagenet_set_source(files, folder);
}

std::optional<Source> array_folder_source(const Path& folder) {
  FilesByName files;
  for (const std::string& name : names_in(folder)) {
    std::error_code missing;
    if (has_image_ending(name) || std::filesystem::is_directory(folder / name, missing)) continue;
    files.emplace(name, folder / name);
  }
  return array_set_source(files, folder);
}

Source find_source(const DataRequest& request) {
  const Path& path = request.path;
  const bool is_image = has_image_ending(path.filename().native());
  if (std::error_code missing; !request.arrays) {
    if (std::filesystem::is_directory(path, missing)) return folder_source(request);
    if (!is_image && is_archive(path, request.rules)) return archive_source(path);
  }
  refuse_label_column(request);
  if (request.arrays) return given_arrays_source(*request.arrays, request);
  if (!is_image) return array_file_source(path, request);
  return image_file_source(InputFile(path).path());
}

}  // namespace ddpm
