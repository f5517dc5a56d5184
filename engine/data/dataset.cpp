#include "engine/data/dataset.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "engine/data/digest.h"
#include "engine/data/pixel_store.h"
#include "engine/io/numbers.h"
#include "kernels/core/check.h"

namespace ddpm {

Dataset::Dataset(ImageShape image_shape, DType value_type, std::vector<std::byte> pixels)
    : Dataset(image_shape, value_type,
              std::make_shared<const PixelStore>(std::move(pixels),
                                                 image_shape.values() * size_of(value_type))) {}

Dataset::Dataset(ImageShape image_shape, DType value_type, std::shared_ptr<const PixelStore> store)
    : shape(image_shape), type(value_type), store_(std::move(store)), rows_(store_->count()) {
  DDPM_REQUIRE(type == DType::u8 || type == DType::u16 || type == DType::f32,
               "a dataset holds u8, u16 or f32 values, not {}", name_of(type));
  std::iota(rows_.begin(), rows_.end(), 0);
}

int64_t Dataset::count() const { return std::ssize(rows_); }

void Dataset::copy_images(int64_t first, int64_t count, std::byte* to) const {
  DDPM_REQUIRE(first >= 0 && count >= 0 && count <= this->count() - first,
               "cannot read {} images from image {} on: the data has {}", count, first,
               this->count());
  for (int64_t i = 0; i < count; ++i) store_->copy_image(rows_[first + i], to + i * image_bytes());
  if (units.empty()) return;
  DDPM_REQUIRE(type == DType::f32 && std::ssize(units) == shape.channels,
               "units need f32 data, and there must be one for each channel");
  std::vector<float> image(shape.values());
  for (int64_t i = 0; i < count; ++i, to += image_bytes()) {
    std::memcpy(image.data(), to, image_bytes());
    standardise(image, units);
    std::memcpy(to, image.data(), image_bytes());
  }
}

std::vector<float> Dataset::standard_numbers(int64_t first, int64_t count) const {
  std::vector<float> values(count * columns.size());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = columns[i % columns.size()].standard(numbers.at(first * columns.size() + i));
  return values;
}

Dataset Dataset::in_own_units() const {
  Dataset stored = *this;
  stored.units.clear();
  return stored;
}

std::vector<float> Dataset::floats(int64_t first, int64_t count) const {
  std::vector<std::byte> stored(std::clamp<int64_t>(count, 0, this->count()) * image_bytes());
  copy_images(first, count, stored.data());
  std::vector<float> values(stored.size() / size_of(type));
  using Kind = NumberFormat::Kind;
  const Kind kind = type == DType::f32 ? Kind::ieee_float : Kind::unsigned_integer;
  decode_numbers({kind, static_cast<int>(size_of(type))}, stored.data(), values);
  if (type == DType::f32) return values;
  const float middle = type == DType::u8 ? 127.5F : 32767.5F;
  for (float& value : values) value = value / middle - 1;
  return values;
}

Dataset Dataset::head(int64_t count) const {
  std::vector<int32_t> positions(std::clamp<int64_t>(count, 0, this->count()));
  std::iota(positions.begin(), positions.end(), 0);
  return select(positions);
}

Dataset Dataset::select(const std::vector<int32_t>& positions) const {
  DDPM_REQUIRE(labels.empty() || std::ssize(labels) == count(),
               "the data has {} images but {} labels", count(), labels.size());
  DDPM_REQUIRE(numbers.size() == count() * columns.size(),
               "the data has {} images and {} columns, but {} numbers", count(), columns.size(),
               numbers.size());
  Dataset part;
  part.units = units;
  part.columns = columns;
  if (condition) part.condition = std::make_shared<Dataset>(condition->select(positions));
  part.shape = shape;
  part.type = type;
  part.class_names = class_names;
  part.why_no_labels = why_no_labels;
  part.request = request;
  part.store_ = store_;
  for (const int32_t position : positions) {
    DDPM_REQUIRE(position >= 0 && position < count(), "there is no image {}: the data has {}",
                 position, count());
    part.rows_.push_back(rows_[position]);
    if (!labels.empty()) part.labels.push_back(labels[position]);
    if (!names.empty()) part.names.push_back(names.at(position));
    for (size_t i = 0; i < columns.size(); ++i)
      part.numbers.push_back(numbers[position * columns.size() + i]);
  }
  return part;
}

Dataset Dataset::as_read_in(const Dataset& other) const {
  DDPM_REQUIRE(other.store_->count() == store_->count(), "the data changed while it was read");
  Dataset same = *this;
  same.shape = other.shape;
  same.type = other.type;
  same.request = other.request;
  same.units = other.units;
  same.store_ = other.store_;
  return same;
}

std::string Dataset::fingerprint() const {
  Digest digest;
  digest.add(fmt::format("{}x{}x{} {} {}", shape.height, shape.width, shape.channels, name_of(type),
                         count()));
  for (const int32_t row : rows_) digest.add(store_->checksum(row));
  for (const int32_t label : labels) digest.add(label);
  for (const double number : numbers) digest.add(std::bit_cast<uint64_t>(number));
  if (condition) digest.add(condition->fingerprint());
  return fmt::format("{:016x}", digest.value());
}

}  // namespace ddpm
