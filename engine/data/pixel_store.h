// Where a dataset's pixels lie: in memory, or in a mapped file.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/io/file.h"

namespace ddpm {

// CRC-32. `previous` continues an earlier one.
uint32_t checksum_of(Bytes bytes, uint32_t previous = 0);

class PixelStore {
 public:
  PixelStore(std::vector<std::byte> pixels, size_t image_bytes);
  // Maps one image for each checksum, from `offset` on.
  PixelStore(const InputFile& file, size_t offset, size_t image_bytes,
             std::vector<uint32_t> checksums);
  PixelStore(const PixelStore&) = delete;
  PixelStore& operator=(const PixelStore&) = delete;
  ~PixelStore();

  int64_t count() const { return std::ssize(checksums_); }
  uint32_t checksum(int64_t row) const { return checksums_[row]; }
  void copy_image(int64_t row, std::byte* to) const;

 private:
  void limit_resident_pages(size_t offset) const;

  size_t image_bytes_;
  std::vector<uint32_t> checksums_;
  std::vector<std::byte> owned_;
  std::span<std::byte> mapping_;
  const std::byte* pixels_ = nullptr;
  mutable std::atomic<size_t> touched_bytes_ = 0, last_end_ = 0;
};

}  // namespace ddpm
