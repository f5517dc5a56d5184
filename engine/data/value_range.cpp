#include "engine/data/value_range.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {

bool Extremes::include(std::span<const float> values) {
  Extremes seen = *this;  // a local, which `values` cannot alias
  for (const float value : values) {
    if (!std::isfinite(value)) return false;
    seen.least = std::min(seen.least, value);
    seen.greatest = std::max(seen.greatest, value);
  }
  *this = seen;
  return true;
}

void Extremes::include(const Extremes& other) {
  least = std::min(least, other.least);
  greatest = std::max(greatest, other.greatest);
}

void ValueRange::normalise(std::span<float> values) const {
  if (is_unbounded()) return;
  const double scale = 2 / (high - low), middle = (low + high) / 2;
  for (float& value : values) {
    value = std::min(std::max(static_cast<float>((value - middle) * scale), -1.0F), 1.0F);
  }
}

bool ValueRange::contains(const Extremes& seen) const {
  const double slack = (high - low) * 1e-3;
  return seen.least >= low - slack && seen.greatest <= high + slack;
}

bool ValueRange::leaves_dark(const Extremes& seen) const {
  return seen.greatest > low && seen.greatest - low < (high - low) / 16;
}

DType ValueRange::storage_for(NumberFormat format) const {
  if (format.is_float() || low != 0) return DType::f32;
  if (high == 1 || high == 255) return DType::u8;
  return high == 65535 ? DType::u16 : DType::f32;
}

std::string first_not_finite(std::span<const float> image, ImageShape shape, bool channels_first,
                             int first_row) {
  const int64_t at =
      std::ranges::find_if(image, [](float x) { return !std::isfinite(x); }) - image.begin();
  const int64_t pixels = int64_t{shape.height} * shape.width;
  const int64_t pixel = channels_first ? at % pixels : at / shape.channels;
  return fmt::format("NaN or infinity: {} in channel {}, row {}, column {}", image[at],
                     channels_first ? at / pixels : at % shape.channels,
                     first_row + pixel / shape.width, pixel % shape.width);
}

std::string range_option(const DataRequest& request) { return request.option_prefix + "range"; }

std::optional<ValueRange> parse_range(const DataRequest& request) {
  const std::string& text = request.range;
  if (text == "auto") return {};
  if (text == standard_range) return ValueRange{-INFINITY, INFINITY};
  const auto number = [](const std::string& part) {
    char* end = nullptr;
    const double value = std::strtod(part.c_str(), &end);
    return end != part.c_str() && *end == '\0' ? value : std::nan("");
  };
  const size_t comma = text.find(',');
  const ValueRange range{number(text.substr(0, comma)), number(text.substr(comma + 1))};
  DDPM_REQUIRE(range.low < range.high && std::isnormal(range.high - range.low),
               "{} takes the values for black and white as LOW,HIGH, such as 0,1, or "
               "auto or standard; not \"{}\"",
               option_name(range_option(request)), excerpt(text));
  return range;
}

std::optional<ValueRange> range_of_format(NumberFormat format) {
  if (format.kind == NumberFormat::Kind::boolean) return ValueRange{0, 1};
  if (format.kind != NumberFormat::Kind::unsigned_integer || format.bytes > 2) return {};
  return ValueRange{0, format.bytes == 1 ? 255.0 : 65535.0};
}

ValueRange range_of_values(const Extremes& seen, const std::string& name,
                           const DataRequest& request) {
  // Values that fill less than half of a range might as well be a part of another one.
  const double spread = static_cast<double>(seen.greatest) - seen.least;
  if (const ValueRange unit{0, 1}; unit.contains(seen)) {
    if (spread > 0.5) return unit;
  } else if (const ValueRange centred{-1, 1}; centred.contains(seen)) {
    if (seen.least < -0.25) return centred;  // a little below 0 may be [0, 1] after a resize
  } else if (const ValueRange bytes{0, 255}; bytes.contains(seen)) {
    if (spread > 127.5) return bytes;
  }
  const auto example = [&](const char* range) { return option_name(range_option(request), range); };
  fail(
      "the range of {} is ambiguous: its values run from {} to {}; say which values are black and "
      "white, as in {} or {} or {}. For measurements, {} keeps their units",
      name, seen.least, seen.greatest, example("0,1"), example("-1,1"), example("0,255"),
      example(standard_range));
}

std::optional<std::string> range_notice(const ValueRange& range, const Extremes& seen,
                                        const std::string& name, const DataRequest& request) {
  const std::string option = option_name(range_option(request));
  const std::string values =
      fmt::format("the values of {} run from {} to {}", name, seen.least, seen.greatest);
  if (!range.contains(seen)) {
    return fmt::format("{}; those outside {} {},{} are clamped", values, option, range.low,
                       range.high);
  }
  if (range.leaves_dark(seen)) {
    return fmt::format("{}, but white is {}, so the images are nearly black; {} changes that",
                       values, range.high, option);
  }
  return {};
}

}  // namespace ddpm
