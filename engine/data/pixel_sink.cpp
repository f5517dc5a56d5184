#include "engine/data/pixel_sink.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "engine/data/pixel_store.h"
#include "engine/io/crc.h"
#include "kernels/core/option_name.h"
#include "kernels/cpu/host_limits.h"

namespace ddpm {
namespace {

template <class Integer>
std::vector<Integer> quantised(std::span<const float> image) {
  constexpr float middle = std::numeric_limits<Integer>::max() / 2.0F;
  std::vector<Integer> levels(image.size());
  Integer* to = levels.data();
  for (size_t i = 0; i < image.size(); ++i) {
    to[i] = static_cast<Integer>(image[i] * middle + (middle + 0.5F));
  }
  return levels;
}

}  // namespace

void PixelSink::start(ImageShape image_shape, DType value_type, int64_t count) {
  shape = image_shape;
  type = value_type;
  checksums_.resize(count);
  reserve(static_cast<double>(count) * shape.values() * size_of(type));
}

void PixelSink::put(int64_t index, std::span<const float> image) {
  const auto write = [&](const auto& values) {
    const Bytes bytes = std::as_bytes(std::span(values));
    checksums_[index] = crc_of(bytes);
    store(index * bytes.size(), bytes);
  };
  if (type == DType::u8) return write(quantised<uint8_t>(image));
  if (type == DType::u16) return write(quantised<uint16_t>(image));
  write(image);
}

void PassingPixels::reserve(double bytes) {
  constexpr size_t most_in_memory = 256 << 20;
  if (bytes <= static_cast<double>(std::min(most_in_memory, cpu::available_memory() / 8))) {
    memory_.resize(static_cast<size_t>(bytes));
    return;
  }
  file_.emplace(bytes, fmt::format("decoding {} images at the {} {}x{}", checksums_.size(),
                                   option_name("size"), shape.height, shape.width));
}

void PassingPixels::store(uint64_t offset, Bytes bytes) {
  if (!file_) {
    std::copy(bytes.begin(), bytes.end(), &memory_[offset]);
    return;
  }
  const std::lock_guard lock(mutex_);
  file_->write_at(offset, bytes);
}

std::shared_ptr<const PixelStore> PassingPixels::finish() {
  const size_t image_bytes = shape.values() * size_of(type);
  if (!file_) return std::make_shared<const PixelStore>(std::move(memory_), image_bytes);
  return std::make_shared<const PixelStore>(InputFile(file_->place()), 0, image_bytes,
                                            std::move(checksums_));
}

}  // namespace ddpm
