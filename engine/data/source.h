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
  // A folder that a source may make and fill. It goes with the sink.
  virtual Path scratch_folder() const = 0;
  virtual void start(ImageShape shape, DType type, int64_t count) = 0;
  // Floats in [−1, 1], [H, W, C]. Called once for each index, in any order, from any thread.
  virtual void put(int64_t index, std::span<const float> image) = 0;
};

// All that a source finds besides the pixels.
struct Catalogue {
  int64_t test_count = 0;       // the last images are the data's own test split
  std::vector<int32_t> labels;  // −1 for a test image that is to be left out
  std::vector<std::string> class_names;
  std::vector<std::string> notices;
};

// Drops the classes that only the test split has, with a notice. With `keeps_numbers` a label stays
// the number that it is, so only those past the training split's last go.
void keep_training_classes(Catalogue& catalogue, bool keeps_numbers);

struct Source {
  std::vector<std::string> files;  // every file that the result depends on
  std::vector<std::string> notices;
  std::function<Catalogue(const Source&, const DataRequest&, ImageSink&)> decode;
};

// Tells the format, and lists the files. It decodes nothing.
Source find_source(const DataRequest& request);
// The same, for IDX, CIFAR and NumPy files alone. `rules` is DataRequest's.
Source array_file_source(const Path& path, int rules);
std::optional<Source> array_folder_source(const Path& folder);

// Each of these gives nothing where `names`, the folder's sorted entries, are not of its format.
std::optional<Source> idx_folder_source(const Path& folder, const std::vector<std::string>& names);
std::optional<Source> cifar_folder_source(const Path& folder,
                                          const std::vector<std::string>& names);
std::optional<Source> imagenet_folder_source(const Path& folder,
                                             const std::vector<std::string>& names);

Source idx_file_source(const Path& path);
Source cifar_file_source(const Path& path);
Source npy_source(const Path& path);
Source npz_source(const Path& path, int rules);
Source archive_source(const Path& path);
Source image_file_source(const Path& path);
Source image_folder_source(const DataRequest& request);

}  // namespace ddpm
