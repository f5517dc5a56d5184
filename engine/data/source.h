// A source turns the files of one format into images of one shape. It knows nothing of the cache.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/data/dataset.h"
#include "engine/io/file.h"

namespace ddpm {

inline constexpr int64_t max_image_values = int64_t{1} << 24;  // height × width × channels
inline constexpr int64_t max_image_count = 100'000'000;
inline constexpr int max_class_number = 65535;

class ImageSink {
 public:
  virtual ~ImageSink() = default;
  virtual void start(ImageShape shape, DType type, int64_t count) = 0;
  // Floats in [−1, 1], [H, W, C]. Called once for each index, in any order, from any thread.
  virtual void put(int64_t index, std::span<const float> image) = 0;
};

// All that a source finds besides the pixels.
struct Catalogue {
  int64_t test_count = 0;  // the last images are the data's own test split
  std::vector<int32_t> labels;
  std::vector<std::string> class_names;
  std::vector<std::string> notices;
};

struct Source {
  std::vector<std::string> files;  // every file that the result depends on
  std::vector<std::string> notices;
  std::function<Catalogue(const Source&, const DataRequest&, ImageSink&)> decode;
};

// Tells the format, and lists the files. It decodes nothing.
Source find_source(const Path& path);

// Each of these gives nothing where `names`, the folder's sorted entries, are not of its format.
std::optional<Source> idx_folder_source(const Path& folder, const std::vector<std::string>& names);
std::optional<Source> cifar_folder_source(const Path& folder,
                                          const std::vector<std::string>& names);

Source idx_file_source(const Path& path);
Source cifar_file_source(const Path& path);
Source npy_source(const Path& path);
Source npz_source(const Path& path);
Source image_file_source(const Path& path);
Source image_folder_source(const Path& folder);

}  // namespace ddpm
