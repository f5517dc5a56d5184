#include "models/training/image_feed.h"

#include <algorithm>
#include <cstring>

#include "engine/storage.h"
#include "models/diffusion/launches.h"

namespace ddpm {

ImageFeed::ImageFeed(Dataset data, const BatchShare& share, bool with_labels, bool stream,
                     int latent_views)
    : data_(std::move(data)), share_(share), stream_(stream) {
  const int64_t count = stream ? share.count : data_.count();
  images_.pixels = Tensor::zeros(
      {count, data_.shape.height, data_.shape.width, data_.shape.channels}, data_.type);
  images_.latent_views = latent_views;
  if (with_labels) images_.labels = Tensor::zeros({count}, DType::i32);
  if (!stream) {
    upload_everything();
    return;
  }
  for (Slot& slot : slots_) {
    const size_t bytes = images_.pixels.bytes() + images_.labels.bytes();
    slot = {current_device()->allocate_staging(bytes), current_device()->allocate(bytes)};
  }
}

void ImageFeed::upload_everything() const {
  const int64_t at_once = ceil_div(size_t{32} << 20, data_.image_bytes());
  std::vector<std::byte> pixels(std::min(at_once, data_.count()) * data_.image_bytes());
  for (int64_t first = 0; first < data_.count(); first += at_once) {
    const int64_t count = std::min(at_once, data_.count() - first);
    data_.copy_images(first, count, pixels.data());
    current_device()->upload(TensorInternals::address(images_.pixels) + first * data_.image_bytes(),
                             pixels.data(), count * data_.image_bytes());
  }
  if (images_.labels) images_.labels.upload(data_.labels.data());
}

void ImageFeed::stage(int64_t step, int64_t position) {
  if (!stream_) return;
  Device& device = *current_device();
  Slot& slot = slots_[step % 2];
  if (slot.consumed) slot.consumed->synchronize();

  const size_t pixel_bytes = images_.pixels.bytes(), label_bytes = images_.labels.bytes();
  auto* host = static_cast<std::byte*>(slot.on_host.get());
  for (int n = 0; n < share_.count; ++n) {
    const int64_t image = shuffled_image(share_.seed, position + share_.first + n, data_.count());
    data_.copy_images(image, 1, host + n * data_.image_bytes());
    if (!images_.labels) continue;
    std::memcpy(host + pixel_bytes + n * sizeof(int32_t), &data_.labels[image], sizeof(int32_t));
  }

  // The slow copy runs beside the step before. The graph's addresses are fixed, so a quick one
  // within the device follows.
  auto* arrived = static_cast<std::byte*>(slot.on_device.get());
  device.use_stream(StreamId::transfer);
  device.upload_async(arrived, host, pixel_bytes + label_bytes);
  const auto uploaded = device.mark(false);
  device.use_stream(StreamId::main);
  device.wait_for(*uploaded);
  device.copy(TensorInternals::address(images_.pixels), arrived, pixel_bytes);
  if (images_.labels)
    device.copy(TensorInternals::address(images_.labels), arrived + pixel_bytes, label_bytes);
  slot.consumed = device.mark(false);
}

}  // namespace ddpm
