// Getting training images to the device. Data that fits lies there whole, and noise_add picks from
// it. Otherwise the host picks the same images and streams each batch ahead of its step.
#pragma once

#include <array>
#include <memory>

#include "engine/data/dataset.h"
#include "models/diffusion/objective.h"

namespace ddpm {

// The images of every global batch that one rank takes.
struct BatchShare {
  int global_batch, first, count;
  uint64_t seed;
};

class ImageFeed {
 public:
  ImageFeed(Dataset data, const BatchShare& share, bool with_labels, bool stream,
            int latent_views = 0);

  const TrainingImages& images() const { return images_; }
  // Makes a step's images ready: those from `position` on, in the endless sequence of shuffles. It
  // waits only when the host is two steps ahead of the device. Data on the device is picked there,
  // from position step × batch.
  void stage(int64_t step, int64_t position);

 private:
  // A batch's tensors, end to end.
  struct Slot {
    Device::Memory on_host, on_device;
    std::shared_ptr<Event> consumed;
  };

  void upload_everything() const;

  Dataset data_;
  BatchShare share_;
  bool stream_;
  TrainingImages images_;
  std::array<Slot, 2> slots_;
  size_t slot_bytes_ = 0;
};

}  // namespace ddpm
