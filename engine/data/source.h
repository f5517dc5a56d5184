// A source turns the files of one format into images of one shape. It knows nothing of the cache.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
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
  // Floats in [−1, 1] or in the data's own units, [H, W, C]. Called once for each index, in any
  // order, from any thread.
  virtual void put(int64_t index, std::span<const float> image) = 0;
};

// An image as it is stored. An array has no name, and one of these serves all of its images.
struct Original {
  std::string name;
  int height = 0, width = 0;
};

// All that a source finds besides the pixels.
struct Catalogue {
  int64_t test_count = 0;       // the last images are the data's own test split
  std::vector<int32_t> labels;  // −1 for a test image that is to be left out
  std::vector<std::string> class_names;
  std::string why_no_labels;  // as Dataset's
  std::vector<std::string> notices;
  std::vector<double> numbers = std::vector<double>();  // as Dataset's
  // Only if `lists_originals`: one for each image, and then the files that were left out.
  std::vector<Original> originals = std::vector<Original>();
};

inline bool lists_originals(const DataRequest& request) {
  return request.is_flat || request.condition;
}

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

// For data that can have no metadata file.
void refuse_label_column(const DataRequest& request);

// IDX, CIFAR and NumPy files.
inline constexpr size_t max_array_files = 1000;
bool may_be_array_file(const std::string& name);
// What a file of this name is to a set of IDX, CIFAR or downsampled ImageNet.
enum class ArraySetRole { none, images, companion };
ArraySetRole array_set_role(const std::string& name);
ArraySetRole idx_role(const std::string& name);
ArraySetRole cifar_role(const std::string& name);
ArraySetRole imagenet_role(const std::string& name);

using FilesByName = std::map<std::string, NamedFile>;
Source array_file_source(const NamedFile& file, const DataRequest& request);
// Nothing where the files make no set of IDX, CIFAR or downsampled ImageNet. `folder` names them.
std::optional<Source> array_set_source(const FilesByName& files, const Path& folder);
std::optional<Source> array_folder_source(const Path& folder);

std::optional<Source> idx_set_source(const FilesByName& files, const Path& folder);
std::optional<Source> cifar_set_source(const FilesByName& files, const Path& folder);
std::optional<Source> imagenet_set_source(const FilesByName& files, const Path& folder);

Source idx_file_source(const NamedFile& file);
Source cifar_file_source(const NamedFile& file);
Source npy_source(const NamedFile& file);
Source npz_source(const NamedFile& file, const DataRequest& request);
Source given_arrays_source(const GivenArrays& arrays, const DataRequest& request);
// The arrays of an .npz, as files of their own.
Source npy_set_source(const FilesByName& files, const Path& folder, const DataRequest& request);

Source archive_source(const Path& path);
Source image_file_source(const Path& path);
Source folder_source(const DataRequest& request);

}  // namespace ddpm
