#include "engine/data/image_set.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>

#include "engine/data/fit.h"
#include "engine/data/parallel.h"
#include "engine/io/vips_start.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// Goes on past a bad file, so that one run names them all and not just the first.
class BadFiles {
 public:
  template <class Read>
  bool attempt(int64_t index, Read read) {
    try {
      read();
      return true;
    } catch (const ImageTooLargeForMemory&) {
      throw;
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
bool is_grey_data(const VisitImages& visit, const std::vector<ImageFileHeader>& headers,
                  ImageShape shape) {
  const auto all = [&](auto holds) { return std::all_of(headers.begin(), headers.end(), holds); };
  if (all([](const ImageFileHeader& header) { return header.shape.channels == 1; })) return true;
  if (!all([](const auto& header) { return header.shape.channels == 1 || header.may_be_grey; })) {
    return false;
  }
  std::atomic<bool> grey = true;
  BadFiles named_later;
  visit([&](int64_t i, const EncodedImage& file) {
    if (!grey || headers[i].shape.channels == 1) return;
    named_later.attempt(i, [&] {
      if (has_colour(decode_image_file(file, shape, Decoding()).values)) grey = false;
    });
  });
  return grey;
}

// The values that files reach, for each range that they are read with.
class RangesSeen {
 public:
  void include(const DecodedImage& image) {
    const std::lock_guard lock(mutex_);
    seen_[std::pair(image.range.low, image.range.high)].include(image.seen);
  }

  void add_notices(const std::string& name, std::vector<std::string>& notices) const {
    for (const auto& [range, seen] : seen_) {
      const auto notice = range_notice({range.first, range.second}, seen, name);
      if (notice) notices.push_back(*notice);
    }
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<double, double>, Extremes> seen_;
};

}  // namespace

void decode_image_set(int64_t count, const VisitImages& visit, const DataRequest& request,
                      ImageSink& sink, std::vector<std::string>& notices) {
  const std::string name = shown(request.path);
  start_vips("reading the images in " + name);
  constexpr int header_steps = 1, pixel_steps = 3;  // roughly their shares of the time
  DecodeProgress progress(request, count, header_steps + pixel_steps);
  BadFiles bad;
  std::vector<ImageFileHeader> headers(count);
  visit([&](int64_t i, const EncodedImage& file) {
    bad.attempt(i, [&] { headers[i] = read_image_header(file); });
    progress.advance(header_steps);
  });
  bad.refuse_if_any();

  ImageShape shape = fitted_shape(common_shape(headers, request, notices), request, name);
  if (request.channels == 0 && is_grey_data(visit, headers, shape)) shape.channels = 1;
  const Decoding decoding = {parse_range(request.range)};
  sink.start(shape, common_storage(headers, decoding.range), count);
  std::atomic<bool> all_look_grey = shape.channels == 3 && request.channels == 0;
  RangesSeen ranges;
  visit([&](int64_t i, const EncodedImage& file) {
    DecodedImage image;
    if (bad.attempt(i, [&] { image = decode_image_file(file, shape, decoding); })) {
      if (all_look_grey && has_colour(image.values)) all_look_grey = false;
      ranges.include(image);
      sink.put(i, image.values);
    }
    progress.advance(pixel_steps);
  });
  bad.refuse_if_any();
  ranges.add_notices(name, notices);
  if (all_look_grey) {
    notices.emplace_back(
        "the images are stored as RGB but hold only grey; --channels 1 makes them grey");
  }
}

}  // namespace ddpm
