#include "engine/data/image_set.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>

#include "engine/data/fit.h"
#include "engine/data/parallel.h"
#include "engine/io/vips_start.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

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

// Files that share a trait which a user should hear of.
class FilesOfAKind {
 public:
  void add(int64_t index, const Path& path) {
    const std::lock_guard lock(mutex_);
    if (count_++ == 0 || index < first_index_)
      std::tie(first_index_, first_) = std::pair(index, path);
  }

  void tell(const char* what, std::vector<std::string>& notices) const {
    if (count_ == 0) return;
    notices.push_back(fmt::format("{}{}: {}", shown(first_),
                                  count_ > 1 ? fmt::format(" and {} more", count_ - 1) : "", what));
  }

 private:
  std::mutex mutex_;
  int64_t count_ = 0, first_index_ = 0;
  Path first_;
};

// What the files' headers say together.
class HeaderSurvey {
 public:
  explicit HeaderSurvey(std::optional<ValueRange> asked) : asked_(asked) {}

  void include(const ImageFileHeader& header) {
    const std::lock_guard lock(mutex_);
    const auto [height, width, channels] = header.shape;
    is_mixed_ |= !short_sides_.empty() && (height != shape_.height || width != shape_.width);
    shape_ = {height, width, std::max(shape_.channels, channels)};
    ++short_sides_[std::min(height, width)];
    may_be_grey &= channels == 1 || header.may_be_grey;
    const std::optional<ValueRange> range = asked_ ? asked_ : range_of_format(header.format);
    const DType type = range ? range->storage_for(header.format) : DType::f32;
    if (size_of(type) > size_of(storage)) storage = type;
  }

  // The size that all the files have, or else a square that most of them can fill.
  ImageShape common_shape(int64_t count, const DataRequest& request,
                          std::vector<std::string>& notices) const {
    constexpr int largest_default = 64;
    if (!is_mixed_ || request.height != 0) return shape_;
    auto median = short_sides_.begin();
    for (int64_t seen = median->second; seen <= count / 2;) seen += (++median)->second;
    const auto side =
        static_cast<int>(std::bit_floor<unsigned>(std::min(median->first, largest_default)));
    notices.push_back(
        fmt::format("the images differ in size, so all are brought to {0}x{0}; {1} chooses another",
                    side, option_name("size")));
    return {side, side, shape_.channels};
  }

  DType storage = DType::u8;
  bool may_be_grey = true;  // no header says RGB for sure

 private:
  std::mutex mutex_;
  std::optional<ValueRange> asked_;
  ImageShape shape_ = {0, 0, 0};
  bool is_mixed_ = false;
  std::map<int, int64_t> short_sides_;  // how many files have each
};

bool has_colour(const std::vector<float>& rgb) {
  for (size_t i = 0; i < rgb.size(); i += 3) {
    if (rgb[i] != rgb[i + 1] || rgb[i] != rgb[i + 2]) return true;
  }
  return false;
}

// It stops at the first colour.
bool are_pixels_grey(const VisitImages& visit, ImageShape shape, DataRules rules) {
  std::atomic<bool> grey = true;
  BadFiles named_later;
  rules.applies_colour_profiles = false;
  visit([&](int64_t i, const TreeFile& file) {
    if (!grey) return;
    named_later.attempt(i, [&] {
      if (has_colour(decode_image_file(file, shape, {.rules = rules}).values)) grey = false;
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

  void add_notices(const DataRequest& request, std::vector<std::string>& notices) const {
    for (const auto& [range, seen] : seen_) {
      const auto notice =
          range_notice({range.first, range.second}, seen, shown(request.path), request);
      if (notice) notices.push_back(*notice);
    }
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<double, double>, Extremes> seen_;
};

}  // namespace

void decode_image_set(int64_t count, const VisitImages& visit, const DataRequest& request,
                      ImageSink& sink, Catalogue& catalogue) {
  std::vector<std::string>& notices = catalogue.notices;
  const std::string name = shown(request.path);
  start_vips("reading the images in " + name);
  constexpr int header_steps = 1, pixel_steps = 3;  // roughly their shares of the time
  DecodeProgress progress(request, count, header_steps + pixel_steps);
  BadFiles bad;
  const Decoding decoding = {.range = parse_range(request),
                             .rules = {request.rules},
                             .range_option = range_option(request)};
  HeaderSurvey survey(decoding.range);
  FilesOfAKind with_pages, with_bands, with_bad_profiles;
  visit([&](int64_t i, const TreeFile& file) {
    bad.attempt(i, [&] {
      const ImageFileHeader header = read_image_header(file, decoding.rules);
      survey.include(header);
      if (!catalogue.originals.empty()) {
        catalogue.originals[i].height = header.shape.height;
        catalogue.originals[i].width = header.shape.width;
      }
      if (header.has_more_pages) with_pages.add(i, file.path);
      if (header.has_unused_band) with_bands.add(i, file.path);
    });
    progress.advance(header_steps);
  });
  bad.refuse_if_any();

  ImageShape shape = fitted_shape(survey.common_shape(count, request, notices), request, name);
  if (request.channels == 0 && shape.channels == 3 && survey.may_be_grey &&
      are_pixels_grey(visit, shape, decoding.rules)) {
    shape.channels = 1;
  }
  sink.start(shape, survey.storage, count);
  std::atomic<bool> all_look_grey = shape.channels == 3 && request.channels == 0;
  RangesSeen ranges;
  visit([&](int64_t i, const TreeFile& file) {
    DecodedImage image;
    if (bad.attempt(i, [&] { image = decode_image_file(file, shape, decoding); })) {
      if (all_look_grey && has_colour(image.values)) all_look_grey = false;
      ranges.include(image);
      if (image.has_unusable_profile) with_bad_profiles.add(i, file.path);
      sink.put(i, image.values);
    }
    progress.advance(pixel_steps);
  });
  bad.refuse_if_any();
  with_pages.tell("only the first page or frame is read; save each as a file to use them all",
                  notices);
  with_bands.tell(
      "the last band is not marked as alpha, so it is left out; an .npy keeps all bands", notices);
  with_bad_profiles.tell("the colour profile cannot be used, so the values are taken for sRGB",
                         notices);
  ranges.add_notices(request, notices);
  if (all_look_grey) {
    notices.push_back(
        fmt::format("the images are stored as RGB but hold only grey; {} makes them grey",
                    option_name(channels_option(request), "1")));
  }
}

}  // namespace ddpm
