// A folder of image files: its classes and splits, and the one shape that its images get.
#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <set>

#include "engine/data/fit.h"
#include "engine/data/folder_listing.h"
#include "engine/data/image_file.h"
#include "engine/data/parallel.h"
#include "engine/data/source.h"
#include "engine/io/text.h"
#include "engine/io/vips_start.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// Empty for a file that lies in no folder.
std::string_view top_folder(std::string_view relative) {
  const size_t slash = relative.find('/');
  return relative.substr(0, slash == std::string_view::npos ? 0 : slash);
}

// Where the only folders are train and test or validation, they are splits and not classes. Then
// this puts the training images first and the test images last, and returns true.
bool arrange_splits(std::vector<std::string>& images, Catalogue& catalogue,
                    std::vector<std::string>& notices) {
  std::set<std::string> folders;
  for (const std::string& image : images)
    folders.insert(lower_case(std::string(top_folder(image))));
  if (folders.erase("train") == 0) return false;
  std::vector<std::string> others;
  for (const char* name : {"test", "val", "valid", "validation"}) {
    if (folders.erase(name) > 0) others.emplace_back(name);
  }
  if (!folders.empty()) return false;
  const auto lies_in = [](const std::string& folder) {
    return [folder](const std::string& image) {
      return lower_case(std::string(top_folder(image))) == folder;
    };
  };
  for (size_t i = 1; i < others.size(); ++i) {
    std::erase_if(images, lies_in(others[i]));
    notices.push_back(
        fmt::format("{}/ is the test split, so {}/ is not used", others[0], others[i]));
  }
  catalogue.test_count =
      images.end() - std::stable_partition(images.begin(), images.end(), lies_in("train"));
  return true;
}

void label_by_folder(const std::vector<std::string>& images, bool under_splits,
                     Catalogue& catalogue, std::vector<std::string>& notices) {
  const auto class_of = [&](std::string_view image) {
    return top_folder(image.substr(under_splits ? image.find('/') + 1 : 0));
  };
  std::map<std::string_view, int32_t> classes;
  for (const std::string& image : images) classes[class_of(image)] = 0;
  if (classes.contains("")) {
    if (classes.size() == 1) return;
    const auto loose = std::find_if(images.begin(), images.end(), [&](const std::string& image) {
      return class_of(image).empty();
    });
    notices.push_back(fmt::format("the data has no labels, because {} lies in no class folder",
                                  printable(*loose)));
    return;
  }
  for (auto& [name, label] : classes) {
    label = static_cast<int32_t>(catalogue.class_names.size());
    catalogue.class_names.push_back(valid_utf8(name));
  }
  for (const std::string& image : images) catalogue.labels.push_back(classes[class_of(image)]);
}

// Goes on past a bad file, so that one run names them all and not just the first.
class BadFiles {
 public:
  template <class Read>
  bool attempt(int64_t index, Read read) {
    try {
      read();
      return true;
    } catch (const Error& error) {
      const std::lock_guard lock(mutex_);
      ++count_;
      first_messages_[index] = error.what();
      if (first_messages_.size() > 10) first_messages_.erase(std::prev(first_messages_.end()));
      return false;
    }
  }

  void refuse_if_any() const {
    if (count_ == 0) return;
    DDPM_REQUIRE(count_ > 1, "{}; mend or remove it", first_messages_.begin()->second);
    std::string list;
    for (const auto& [index, message] : first_messages_) list += "; " + message;
    fail("{} images cannot be read, so mend or remove them{}{}", count_, list,
         count_ > std::ssize(first_messages_) ? "; and more" : "");
  }

 private:
  std::mutex mutex_;
  int64_t count_ = 0;
  std::map<int64_t, std::string> first_messages_;
};

// The size that all the files have, or else a square that most of them can fill.
ImageShape common_shape(const std::vector<ImageFileHeader>& headers, const DataRequest& request,
                        std::vector<std::string>& notices) {
  constexpr int largest_default = 64;
  ImageShape shape = headers[0].shape;
  bool mixed = false;
  std::vector<int> short_sides;
  for (const ImageFileHeader& header : headers) {
    shape.channels = std::max(shape.channels, header.shape.channels);
    mixed = mixed || header.shape.height != shape.height || header.shape.width != shape.width;
    short_sides.push_back(std::min(header.shape.height, header.shape.width));
  }
  if (!mixed || request.height != 0) return shape;
  const auto median = short_sides.begin() + std::ssize(short_sides) / 2;
  std::nth_element(short_sides.begin(), median, short_sides.end());
  const auto side = static_cast<int>(std::bit_floor<unsigned>(std::min(*median, largest_default)));
  notices.push_back(fmt::format(
      "the images differ in size, so all are brought to {0}x{0}; --size chooses another", side));
  return {side, side, shape.channels};
}

DType common_storage(const std::vector<ImageFileHeader>& headers, std::optional<ValueRange> asked) {
  DType widest = DType::u8;
  for (const ImageFileHeader& header : headers) {
    const std::optional<ValueRange> range = asked ? asked : range_of_format(header.format);
    const DType type = range ? range->storage_for(header.format) : DType::f32;
    if (size_of(type) > size_of(widest)) widest = type;
  }
  return widest;
}

bool has_colour(const std::vector<float>& rgb) {
  for (size_t i = 0; i < rgb.size(); i += 3) {
    if (rgb[i] != rgb[i + 1] || rgb[i] != rgb[i + 2]) return true;
  }
  return false;
}

// Looks at pixels only where no header says RGB for sure, and stops at the first colour.
bool is_grey_data(const std::vector<std::string>& files,
                  const std::vector<ImageFileHeader>& headers, ImageShape shape,
                  const DataRequest& request) {
  std::atomic<bool> grey =
      std::all_of(headers.begin(), headers.end(), [](const ImageFileHeader& header) {
        return header.shape.channels == 1 || header.may_be_grey;
      });
  BadFiles named_later;
  for_each_in_parallel(std::ssize(files), request.threads, [&](int64_t i) {
    if (!grey || headers[i].shape.channels == 1) return;
    named_later.attempt(i, [&] {
      if (has_colour(decode_image_file(files[i], shape, {}))) grey = false;
    });
  });
  return grey;
}

void decode_image_files(const std::vector<std::string>& files, const DataRequest& request,
                        ImageSink& sink, std::vector<std::string>& notices) {
  const std::string name = shown(request.path);
  start_vips("reading the images in " + name);
  const int64_t count = std::ssize(files);
  constexpr int header_steps = 1, pixel_steps = 3;  // roughly their shares of the time
  DecodeProgress progress(request, count, header_steps + pixel_steps);
  BadFiles bad;
  std::vector<ImageFileHeader> headers(count);
  for_each_in_parallel(count, request.threads, [&](int64_t i) {
    bad.attempt(i, [&] { headers[i] = read_image_header(files[i]); });
    progress.advance(header_steps);
  });
  bad.refuse_if_any();

  ImageShape shape = fitted_shape(common_shape(headers, request, notices), request, name);
  if (request.channels == 0 && is_grey_data(files, headers, shape, request)) shape.channels = 1;
  const std::optional<ValueRange> range = parse_range(request.range);
  sink.start(shape, common_storage(headers, range), count);
  std::atomic<bool> all_look_grey = shape.channels == 3 && request.channels == 0;
  for_each_in_parallel(count, request.threads, [&](int64_t i) {
    std::vector<float> image;
    if (bad.attempt(i, [&] { image = decode_image_file(files[i], shape, range); })) {
      if (all_look_grey && has_colour(image)) all_look_grey = false;
      sink.put(i, image);
    }
    progress.advance(pixel_steps);
  });
  bad.refuse_if_any();
  if (all_look_grey) {
    notices.emplace_back(
        "the images are stored as RGB but hold only grey; --channels 1 makes them grey");
  }
}

Source image_source(std::vector<std::string> files, const Catalogue& known) {
  return {std::move(files),
          {},
          [known](const Source& source, const DataRequest& request, ImageSink& sink) {
            Catalogue catalogue = known;
            decode_image_files(source.files, request, sink, catalogue.notices);
            return catalogue;
          }};
}

}  // namespace

Source image_file_source(const Path& path) { return image_source({path}, {}); }

Source image_folder_source(const Path& folder) {
  FolderListing listing = list_images(folder);
  const std::string other = shown(folder / listing.first_other_file);
  DDPM_REQUIRE(
      !listing.images.empty() || listing.other_files > 0,
      "{} holds no images: it is empty; name a folder of PNG, JPEG, WebP, TIFF or BMP files",
      shown(folder));
  DDPM_REQUIRE(!listing.images.empty(),
               "{} holds no images, only other files such as {}; name an .npy or .npz file itself, "
               "or the very folder that holds IDX or CIFAR files, and unpack archives first",
               shown(folder), other);
  std::vector<std::string> notices;
  if (listing.other_files > 0) {
    notices.push_back(listing.other_files == 1
                          ? fmt::format("skipped {}, which is not an image", other)
                          : fmt::format("skipped {} files that are not images, such as {}",
                                        listing.other_files, other));
  }
  Catalogue catalogue;
  const bool under_splits = arrange_splits(listing.images, catalogue, notices);
  label_by_folder(listing.images, under_splits, catalogue, notices);
  const std::string prefix = folder / "";
  for (std::string& image : listing.images) image.insert(0, prefix);
  Source source = image_source(std::move(listing.images), catalogue);
  source.notices = std::move(notices);
  return source;
}

}  // namespace ddpm
