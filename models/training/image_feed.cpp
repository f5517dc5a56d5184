#include "models/training/image_feed.h"

#include <algorithm>

#include "engine/storage.h"
#include "models/diffusion/data_tensors.h"
#include "models/diffusion/launches.h"

namespace ddpm {

ImageFeed::ImageFeed(Dataset data, const BatchShare& share, bool with_labels, bool stream,
                     int latent_views)
    : data_(std::move(data)), share_(share), stream_(stream) {
  images_ = blank_tensors(data_, stream ? share.count : data_.count(), with_labels);
  images_.latent_views = latent_views;
  if (!stream) {
    upload_everything();
    return;
  }
  for (const DataTensor& part : data_tensors(data_, images_)) slot_bytes_ += part.tensor.bytes();
  for (Slot& slot : slots_)
    slot = {current_device()->allocate_staging(slot_bytes_),
            current_device()->allocate(slot_bytes_)};
}

void ImageFeed::upload_everything() const {
  for (const DataTensor& part : data_tensors(data_, images_)) {
    const size_t each = part.bytes_each();
    const int64_t at_once = ceil_div(size_t{32} << 20, each);
    std::vector<std::byte> bytes(std::min(at_once, data_.count()) * each);
    for (int64_t first = 0; first < data_.count(); first += at_once) {
      const int64_t count = std::min(at_once, data_.count() - first);
      for (int64_t i = 0; i < count; ++i) part.copy(first + i, &bytes[i * each]);
      current_device()->upload(TensorInternals::address(part.tensor) + first * each, bytes.data(),
                               count * each);
    }
  }
}

void ImageFeed::stage(int64_t step, int64_t position) {
  if (!stream_) return;
  Device& device = *current_device();
  Slot& slot = slots_[step % 2];
  if (slot.consumed) slot.consumed->synchronize();

  const std::vector<DataTensor> parts = data_tensors(data_, images_);
  auto* host = static_cast<std::byte*>(slot.on_host.get());
  for (const DataTensor& part : parts) {
    for (int n = 0; n < share_.count; ++n, host += part.bytes_each())
      part.copy(shuffled_image(share_.seed, position + share_.first + n, data_.count()), host);
  }

  // The slow copy runs beside the step before. The graph's addresses are fixed, so a quick one
  // within the device follows.
  auto* arrived = static_cast<std::byte*>(slot.on_device.get());
  device.use_stream(StreamId::transfer);
  device.upload_async(arrived, slot.on_host.get(), slot_bytes_);
  const auto uploaded = device.mark(false);
  device.use_stream(StreamId::main);
  device.wait_for(*uploaded);
  for (const DataTensor& part : parts) {
    device.copy(TensorInternals::address(part.tensor), arrived, part.tensor.bytes());
    arrived += part.tensor.bytes();
  }
  slot.consumed = device.mark(false);
}

}  // namespace ddpm
