#include "engine/data/dataset.h"

#include <algorithm>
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
  Dataset part;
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
  }
  return part;
}

Dataset Dataset::as_read_in(const Dataset& other) const {
  DDPM_REQUIRE(other.store_->count() == store_->count(), "the data changed while it was read");
  Dataset same = other;
  same.rows_ = rows_;
  same.labels = labels;
  same.class_names = class_names;
  return same;
}

std::string Dataset::fingerprint() const {
  Digest digest;
  digest.add(fmt::format("{}x{}x{} {} {}", shape.height, shape.width, shape.channels, name_of(type),
                         count()));
  for (const int32_t row : rows_) digest.add(store_->checksum(row));
  for (const int32_t label : labels) digest.add(label);
  return fmt::format("{:016x}", digest.value());
}

}  // namespace ddpm
