#include "engine/data/source.h"

#include "engine/data/folder_listing.h"
#include "engine/io/byte_stream.h"
#include "engine/io/file_kind.h"
#include "engine/io/npy.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

Source find_file_source(const Path& path) {
  const std::string name = lower_case(path.filename());
  // CIFAR has no magic number, and its pixels can look like any other format's.
  const uint64_t size = InputFile(path).size();
  if (name.ends_with(".bin") && (size % 3073 == 0 || size % 3074 == 0)) {
    return cifar_file_source(path);
  }
  if (has_image_ending(name)) return image_file_source(path);
  const std::string start = open_stream(path)->text(512);
  if (start.starts_with(npy_magic)) return npy_source(path);
  if (is_zip(start)) return npz_source(path);
  DDPM_REQUIRE(!is_pickle(start),
               "{} is a Python pickle, which is never opened; save its images with np.save, or for "
               "CIFAR fetch the binary version (cifar-10-binary.tar.gz)",
               shown(path));
  constexpr size_t tar_magic_at = 257;
  DDPM_REQUIRE(start.find("ustar", tar_magic_at) != tar_magic_at,
               "{0} is a tar archive; unpack it with `tar xf {0}` and name the folder",
               shown(path));
  if (name.ends_with(".bin")) return cifar_file_source(path);
  if (name.ends_with(".npy")) return npy_source(path);
  DDPM_REQUIRE(
      start.starts_with(std::string(2, '\0')) || name.find("idx") != std::string::npos,
      "cannot tell what {} is: it starts with \"{}\"; --data takes a folder of images, IDX, "
      "binary CIFAR, .npy or .npz",
      shown(path), excerpt(start, 16));
  return idx_file_source(path);
}

}  // namespace

Source find_source(const Path& path) {
  if (std::error_code missing; !std::filesystem::is_directory(path, missing)) {
    return find_file_source(path);
  }
  {
    const std::vector<std::string> names = names_in(path);
    if (auto source = idx_folder_source(path, names)) return std::move(*source);
    if (auto source = cifar_folder_source(path, names)) return std::move(*source);
  }
  return image_folder_source(path);
}

}  // namespace ddpm
