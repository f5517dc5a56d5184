// Storing a source's images as a dataset's values.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/data/source.h"

namespace ddpm {

class PixelSink : public ImageSink {
 public:
  void start(ImageShape image_shape, DType value_type, int64_t count) final;
  void put(int64_t index, std::span<const float> image) final;

  ImageShape shape;
  DType type = DType::u8;

 protected:
  std::vector<uint32_t> checksums_;

 private:
  virtual void reserve(double bytes) = 0;
  // From any thread.
  virtual void store(uint64_t offset, Bytes bytes) = 0;
};

// Leaves nothing behind: a small set stays in memory, and a large one in a file without a name.
class PassingPixels : public PixelSink {
 public:
  std::shared_ptr<const PixelStore> finish();

 private:
  void reserve(double bytes) override;
  void store(uint64_t offset, Bytes bytes) override;

  std::vector<std::byte> memory_;
  std::optional<ScratchFile> file_;
  std::mutex mutex_;
};

}  // namespace ddpm
