// Images of one shape, from a folder, an archive or a file of arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/image_shape.h"
#include "engine/units.h"
#include "kernels/core/dtype.h"

namespace ddpm {

class PixelStore;
struct DataRequest;

// A cheap handle: copies and selections share the pixels.
class Dataset {
 public:
  ImageShape shape;
  // u8 spans 0…255, u16 spans 0…65535, and f32 is already in [−1, 1].
  DType type = DType::u8;
  // One for each image, in [0, class_names.size()); empty when the data has no labels.
  std::vector<int32_t> labels;
  std::vector<std::string> class_names;
  // Where the data seems to have labels that cannot be used. It follows "because".
  std::string why_no_labels;
  // How `load_data` read them, without the callbacks. Null for images that were made otherwise.
  std::shared_ptr<const DataRequest> request;

  // With these, f32 values are stored in the data's own units, and are standard once they are read.
  Units units;
  // What a model may be conditioned on: an image for each image, and a number for each column.
  std::shared_ptr<const Dataset> condition;
  Units columns;
  std::vector<double> numbers;  // [count, columns], in their own units
  // Of each image's file, from the data's folder. Only data that was read flat has them.
  std::vector<std::string> names;

  Dataset() = default;
  // Holds `pixels`, laid out [N, H, W, C], in memory.
  Dataset(ImageShape image_shape, DType value_type, std::vector<std::byte> pixels);
  Dataset(ImageShape image_shape, DType value_type, std::shared_ptr<const PixelStore> store);

  int64_t count() const;
  size_t image_bytes() const { return shape.values() * size_of(type); }

  // Copies images in their type, [count, H, W, C]. Resident memory does not grow with what is read.
  // Safe from several threads.
  void copy_images(int64_t first, int64_t count, std::byte* to) const;
  // The same images as floats in [−1, 1], or as standard values.
  std::vector<float> floats(int64_t first, int64_t count) const;
  std::vector<float> standard_numbers(int64_t first, int64_t count) const;
  // The same images, read as they are stored.
  Dataset in_own_units() const;
  // The first `count` images, or all if there are fewer.
  Dataset head(int64_t count) const;
  // Changes with the pixels, conditions or order, and not with where the files lie or their dates.
  std::string fingerprint() const;
  // The images at these positions, in this order, with their labels and conditions.
  Dataset select(const std::vector<int32_t>& positions) const;
  // These images with the pixels of `other`, which was read from the same data in another way.
  Dataset as_read_in(const Dataset& other) const;

 private:
  std::shared_ptr<const PixelStore> store_;
  std::vector<int32_t> rows_;  // where each image lies in the store
};

// The version of the rules by which new runs read data.
inline constexpr int newest_data_rules = 3;

// A NumPy array that lies in the caller's memory.
struct GivenArray {
  std::string dtype;  // as NumPy's array interface gives it, such as "<f4" or "|u1"
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;  // in C order
};

struct GivenArrays {
  GivenArray images;
  std::optional<GivenArray> labels = std::nullopt;
  std::map<std::string, GivenArray> columns = std::map<std::string, GivenArray>();
};

// As a range: the values keep their own units, and each channel gets mean 0 and deviation 1.
inline constexpr const char* standard_range = "standard";
inline constexpr size_t max_columns = 64;

// How images are brought to one shape. Zero: as the data has it.
struct DataRequest {
  std::filesystem::path path;
  int height = 0, width = 0, channels = 0;
  // For arrays whose axes or range of values cannot be told.
  std::string layout = "auto";  // auto, nhwc or nchw
  std::string range = "auto";   // auto, standard, or the ends as "LOW,HIGH", such as "0,1"
  int threads = 1;
  // Called from one thread at a time while files are decoded.
  std::function<void(int64_t done, int64_t total)> on_progress;
  // For what a user should know but that stops nothing.
  std::function<void(const std::string&)> on_notice;
  // The column of a metadata.csv or .jsonl that holds the labels. Default: "label".
  std::string label_column = std::string();
  // An earlier version reads data as an earlier release did, which its runs need to resume.
  int rules = newest_data_rules;
  // A folder inside the data that is not part of it.
  std::filesystem::path leave_out = std::filesystem::path();
  // Off for data that is read only once, or must leave no copy on the disk.
  bool use_cache = true;
  // Told if the cache fails later, so that the data is decoded again. Unlike the callbacks above,
  // it may be called for as long as the data is in use.
  std::function<void(const std::string&)> on_repair = nullptr;
  // Read as an .npz of `images` and `labels` would be. `path` then only names them in messages,
  // and nothing is cached. They must outlive the data, which a model may read again in its own way.
  std::optional<GivenArrays> arrays = std::nullopt;
  // Messages put it before `layout` and `range`, for a caller that has several of each.
  std::string option_prefix = std::string();

  // Of the metadata, or arrays of an .npz: each gives a number for each image.
  std::vector<std::string> columns = std::vector<std::string>();
  // A second set, which is read flat and at the data's size. Its files pair with the data's by
  // name, and arrays pair by position.
  std::shared_ptr<const DataRequest> condition = nullptr;
  // Every image file is taken, with its name. Splits, class folders and metadata mean nothing.
  bool is_flat = false;
};

struct Data {
  Dataset all;  // in data order: the training files, then the test files
  Dataset train;
  // The data's own test split, or else a small fixed part held out of `train`. Absent when the
  // data is too small to spare one.
  std::optional<Dataset> test;
  bool has_own_test = false;
};

Data load_data(const DataRequest& request);

// One image file, as floats in [−1, 1], resized, cropped and converted as training data is.
std::vector<float> load_image(const std::filesystem::path& path, ImageShape shape);

}  // namespace ddpm
