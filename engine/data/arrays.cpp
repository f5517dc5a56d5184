#include "engine/data/arrays.h"

#include <algorithm>
#include <cmath>

#include "engine/data/fit.h"
#include "engine/data/parallel.h"
#include "engine/data/rules.h"
#include "engine/data/value_range.h"
#include "engine/io/text.h"
#include "engine/tensor.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

struct ArrayLayout {
  ImageShape shape;
  bool channels_first = false;

  bool operator==(const ArrayLayout&) const = default;
};

// Of [N, first, middle, last]: true or false where the axes leave no doubt.
std::optional<bool> has_channels_first(int64_t first, int64_t middle, int64_t last) {
  constexpr int64_t most_usual_channels = 4;
  if ((first <= most_usual_channels) != (last <= most_usual_channels)) return first < last;
  if (middle == last && first < last) return true;  // square images, wider than deep
  if (middle == first && last < first) return false;
  return {};
}

// [N, 3·S·S] as [N, 3, S, S], and any other shape as it is.
std::vector<int64_t> unfolded_rows(const std::vector<int64_t>& axes) {
  if (axes.size() != 2 || axes[1] > max_image_values) return axes;
  const int64_t side = std::lround(std::sqrt(static_cast<double>(axes[1]) / 3));
  return 3 * side * side == axes[1] ? std::vector<int64_t>{axes[0], 3, side, side} : axes;
}

std::string layout_option(const DataRequest& request, std::string_view value) {
  return option_name(request.option_prefix + "layout", value);
}

ArrayLayout layout_of(const ArrayReader& array, const DataRequest& request, bool may_be_rows) {
  std::string asked = request.layout;
  std::vector<int64_t> axes = array.header().shape;
  if (may_be_rows && unfolded_rows(axes) != axes) {
    axes = unfolded_rows(axes);
    if (asked == "nhwc") std::swap(axes[1], axes[3]);
    if (asked == "auto") asked = "nchw";
  }
  const std::string what = fmt::format("{} has the shape {}", array.name(), describe(axes));
  DDPM_REQUIRE(axes.size() == 3 || axes.size() == 4,
               "{}, but images are [N, H, W], [N, H, W, C] or [N, C, H, W]; {}", what,
               axes.size() == 1 ? "if these are labels, name the images instead" : "reshape it");
  const int64_t values = array_bytes(std::span(axes).subspan(1), 1).value_or(0);
  DDPM_REQUIRE(axes[0] > 0 && values > 0, "{}, so it holds no images", what);
  DDPM_REQUIRE(axes[0] <= max_image_count && values <= max_image_values,
               "{}, and the limits are {} images of {} values", what, max_image_count,
               max_image_values);
  const auto size = [&](int axis) { return static_cast<int>(axes[axis]); };
  if (axes.size() == 3) {
    DDPM_REQUIRE(
        asked != "auto" || (axes[2] != 3 && axes[2] != 4) || axes[1] <= axes[2],
        "{}, which is ambiguous: if it is one colour image, save it as [1, H, W, C]; if it "
        "is narrow grey images, pass {}",
        what, layout_option(request, "nhwc"));
    return {{size(1), size(2), 1}, false};
  }
  const std::optional<bool> channels_first =
      asked == "auto" ? has_channels_first(axes[1], axes[2], axes[3]) : asked == "nchw";
  DDPM_REQUIRE(channels_first, "{}, which is ambiguous: pass {} for {} channels, or {} for {}",
               what, layout_option(request, "nhwc"), axes[3], layout_option(request, "nchw"),
               axes[1]);
  if (*channels_first) return {{size(2), size(3), size(1)}, true};
  return {{size(1), size(2), size(3)}, false};
}

// Hands `use` each image's index and values, in parallel, holding only one batch in memory.
Extremes visit_array_images(ArrayReader array, const ArrayLayout& layout, int threads,
                            const std::function<void(int64_t, std::vector<float>)>& use) {
  const ArrayHeader& header = array.header();
  const int64_t count = header.shape[0];
  const int64_t values = array_bytes(header.shape, 1).value_or(0) / count;
  const int64_t image_bytes = values * header.format.bytes;
  // A Fortran batch costs one read for each value of an image, however many images it takes.
  const int64_t batch_bytes = int64_t{header.fortran_order ? 64 : 8} << 20;
  const int64_t batch = std::clamp<int64_t>(batch_bytes / image_bytes, 1, 1 << 16);
  Extremes seen;
  std::vector<std::byte> stored;
  for (int64_t first = 0; first < count; first += batch) {
    std::vector<Extremes> each(std::min(batch, count - first));
    stored.resize(each.size() * image_bytes);
    array.read_rows(stored);
    for_each_in_parallel(std::ssize(each), threads, [&](int64_t i) {
      std::vector<float> image(values);
      decode_numbers(header.format, &stored[i * image_bytes], image);
      DDPM_REQUIRE(each[i].include(image),
                   "{}: image {} holds {}; drop it, or replace them (np.nan_to_num)", array.name(),
                   first + i, first_not_finite(image, layout.shape, layout.channels_first));
      if (use) use(first + i, std::move(image));
    });
    for (const Extremes& one : each) seen.include(one);
  }
  return seen;
}

bool is_one_label_each(const std::vector<int64_t>& shape) {
  return shape.size() == 1 || (shape.size() == 2 && shape[1] == 1);
}

void append_labels(ArrayReader array, const ArrayReader& images, std::vector<int32_t>& labels) {
  const std::vector<int64_t>& shape = array.header().shape;
  const int64_t count = images.header().shape[0];
  DDPM_REQUIRE(shape[0] == count, "{} has {} labels, but {} has {} images", array.name(), shape[0],
               images.name(), count);
  std::vector<float> numbers;
  for (int64_t first = 0; first < count; first += std::ssize(numbers)) {
    numbers.resize(std::min<int64_t>(count - first, 1 << 16));
    std::vector<std::byte> stored(numbers.size() * array.header().format.bytes);
    array.read_rows(stored);
    decode_numbers(array.header().format, stored.data(), numbers);
    for (size_t i = 0; i < numbers.size(); ++i) {
      const float label = numbers[i];
      DDPM_REQUIRE(label >= 0 && label <= max_class_number && label == std::floor(label),
                   "{}: label {} is {}, but labels are whole numbers from 0 to {}", array.name(),
                   first + i, label, max_class_number);
      labels.push_back(static_cast<int32_t>(label));
    }
  }
}

void append_numbers(const ArrayPair& split, const ArrayReader& images,
                    std::vector<double>& numbers) {
  const size_t count = images.header().shape[0], columns = split.columns.size();
  const size_t first = numbers.size();
  numbers.resize(first + count * columns);
  for (size_t column = 0; column < columns; ++column) {
    ArrayReader array = split.columns[column]();
    const std::vector<int64_t>& shape = array.header().shape;
    DDPM_REQUIRE(is_one_label_each(shape) && shape[0] == images.header().shape[0],
                 "{} has the shape {}, but a column needs one number for each of the {} images",
                 array.name(), describe(shape), count);
    std::vector<std::byte> stored(count * array.header().format.bytes);
    array.read_rows(stored);
    std::vector<float> values(count);
    decode_numbers(array.header().format, stored.data(), values);
    for (size_t row = 0; row < count; ++row) {
      DDPM_REQUIRE(std::isfinite(values[row]), "{}: row {} is {}, and not a finite number",
                   array.name(), row, values[row]);
      numbers[first + row * columns + column] = values[row];
    }
  }
}

// What the headers and labels say, before any pixel is read.
struct ArraySurvey {
  std::string name;
  NumberFormat format;
  ArrayLayout layout;
  int64_t count = 0;
  Catalogue catalogue;
};

ArraySurvey survey_arrays(const std::vector<ArrayPair>& splits, const DataRequest& request) {
  ArraySurvey survey;
  Catalogue& catalogue = survey.catalogue;
  bool are_rows = false, uses_labels = true;
  for (const ArrayPair& split : splits) {
    const ArrayReader images = split.images();
    const ArrayLayout layout = layout_of(images, request, split.may_be_rows);
    are_rows = images.header().shape.size() == 2;
    if (survey.count == 0) {
      survey = {images.name(), images.header().format, layout, 0, Catalogue()};
    } else {
      DDPM_REQUIRE(layout == survey.layout && images.header().format == survey.format,
                   "the images of {}, {}, differ in shape or type from those of {}", images.name(),
                   describe(images.header().shape), survey.name);
      DDPM_REQUIRE(
          !split.labels == !splits[0].labels,
          "of {} and {}, only one has labels; add the missing labels, or remove the others",
          survey.name, images.name());
    }
    survey.count += images.header().shape[0];
    if (split.is_test) catalogue.test_count += images.header().shape[0];
    append_numbers(split, images, catalogue.numbers);
    if (!split.labels || !uses_labels || request.is_flat) continue;
    ArrayReader labels = split.labels();
    uses_labels = is_one_label_each(labels.header().shape);
    if (uses_labels) {
      append_labels(std::move(labels), images, catalogue.labels);
    } else {
      catalogue.labels.clear();
      catalogue.notices.push_back(fmt::format(
          "the labels are not used: {} has the shape {}, and not one class number for each image",
          labels.name(), describe(labels.header().shape)));
    }
  }
  if (are_rows && request.layout == "auto") {
    catalogue.notices.push_back(
        fmt::format("each row of {} is read as a red, a green and a blue plane; {} reads pixels",
                    survey.name, layout_option(request, "nhwc")));
  }
  if (catalogue.labels.empty()) return survey;
  const auto [least, greatest] =
      std::minmax_element(catalogue.labels.begin(), catalogue.labels.end());
  catalogue.class_names = numbered_classes(*greatest + 1);
  if (are_rows && *least > 0) {  // ImageNet's count from 1, and keep those numbers as their names
    catalogue.class_names.erase(catalogue.class_names.begin());
    for (int32_t& label : catalogue.labels) --label;
  }
  if (DataRules{request.rules}.training_sets_classes)
    keep_training_classes(catalogue, /*keeps_numbers=*/true);
  return survey;
}

ValueRange choose_array_range(const std::vector<ArrayPair>& splits, const DataRequest& request,
                              ArraySurvey& survey) {
  if (const auto asked = parse_range(request)) return *asked;
  if (const auto implied = range_of_format(survey.format)) return *implied;
  Extremes seen;
  for (const ArrayPair& split : splits) {
    seen.include(visit_array_images(split.images(), survey.layout, request.threads, nullptr));
  }
  const ValueRange range = range_of_values(seen, survey.name, request);
  survey.catalogue.notices.push_back(fmt::format(
      "the values of {} run from {} to {}, so {} is black and {} white; {} changes that",
      survey.name, seen.least, seen.greatest, range.low, range.high,
      option_name(range_option(request))));
  return range;
}

Catalogue decode_arrays(const std::vector<ArrayPair>& splits, const DataRequest& request,
                        ImageSink& sink) {
  ArraySurvey survey = survey_arrays(splits, request);
  const ImageShape native = survey.layout.shape;
  const ImageShape shape = fitted_shape(native, request, survey.name);
  const ValueRange range = choose_array_range(splits, request, survey);
  if (lists_originals(request))
    survey.catalogue.originals.push_back({"", native.height, native.width});
  sink.start(shape, range.storage_for(survey.format), survey.count);

  DecodeProgress progress(request, survey.count);
  Extremes seen;
  int64_t first = 0;
  const auto store = [&](int64_t index, std::vector<float> image) {
    range.normalise(image);
    if (survey.layout.channels_first) {
      const std::vector<float> planes = image;
      transpose_values(planes, native.channels, native.height * native.width, image.data());
    }
    sink.put(first + index, fit_image(native, std::move(image), shape, range.limit()));
    progress.advance(1);
  };
  for (const ArrayPair& split : splits) {
    ArrayReader images = split.images();
    const int64_t count = images.header().shape[0];
    seen.include(visit_array_images(std::move(images), survey.layout, request.threads, store));
    first += count;
  }
  if (const auto notice = range_notice(range, seen, survey.name, request)) {
    survey.catalogue.notices.push_back(*notice);
  }
  return std::move(survey.catalogue);
}

}  // namespace

Source array_source(std::vector<std::string> files, std::vector<ArrayPair> parts) {
  return {std::move(files),
          {},
          [splits = std::move(parts)](const Source&, const DataRequest& request, ImageSink& sink) {
            return decode_arrays(splits, request, sink);
          }};
}

std::vector<std::string> numbered_classes(int count) {
  std::vector<std::string> names(count);
  for (int i = 0; i < count; ++i) names[i] = std::to_string(i);
  return names;
}

}  // namespace ddpm
