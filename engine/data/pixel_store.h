// Where a dataset's pixels lie: in memory, or in a file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/io/file.h"

namespace ddpm {

class PixelStore {
 public:
  // Decodes the same images again, after the file has failed for this cause.
  using Remake = std::function<std::shared_ptr<const PixelStore>(const std::string& cause)>;

  PixelStore(std::vector<std::byte> pixels, size_t image_bytes);
  // A file, with one image for each checksum from `offset` on. It is read and not mapped, since a
  // mapped file that is cut short ends the process.
  PixelStore(InputFile file, size_t offset, size_t image_bytes, std::vector<uint32_t> checksums,
             Remake remake = nullptr);

  int64_t count() const { return std::ssize(checksums_); }
  uint32_t checksum(int64_t row) const { return checksums_[row]; }
  void copy_image(int64_t row, std::byte* to) const;

 private:
  const PixelStore& replacement(const std::string& cause) const;

  size_t image_bytes_, offset_ = 0;
  std::vector<uint32_t> checksums_;
  std::vector<std::byte> owned_;
  std::optional<InputFile> file_;
  Remake remake_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const PixelStore> replacement_;
};

}  // namespace ddpm
