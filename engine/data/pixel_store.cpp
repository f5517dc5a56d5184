#include "engine/data/pixel_store.h"

#include <cstring>

#include "engine/io/crc.h"
#include "kernels/core/check.h"

namespace ddpm {

PixelStore::PixelStore(std::vector<std::byte> pixels, size_t image_bytes)
    : image_bytes_(image_bytes), owned_(std::move(pixels)) {
  DDPM_REQUIRE(image_bytes > 0 && owned_.size() % image_bytes == 0,
               "{} bytes are not a whole number of images of {} bytes", owned_.size(), image_bytes);
  for (size_t at = 0; at < owned_.size(); at += image_bytes) {
    checksums_.push_back(crc_of({&owned_[at], image_bytes}));
  }
}

PixelStore::PixelStore(InputFile file, size_t offset, size_t image_bytes,
                       std::vector<uint32_t> checksums, Remake remake)
    : image_bytes_(image_bytes),
      offset_(offset),
      checksums_(std::move(checksums)),
      file_(std::move(file)),
      remake_(std::move(remake)) {}

void PixelStore::copy_image(int64_t row, std::byte* to) const {
  if (!file_) {
    std::memcpy(to, &owned_[row * image_bytes_], image_bytes_);
    return;
  }
  std::string cause = "an image fails its checksum";
  try {
    file_->read(offset_ + row * image_bytes_, {to, image_bytes_});
    if (crc_of({to, image_bytes_}) == checksums_[row]) return;
  } catch (const Error& error) {
    cause = error.what();
  }
  replacement(cause).copy_image(row, to);
}

const PixelStore& PixelStore::replacement(const std::string& cause) const {
  const std::lock_guard lock(mutex_);
  if (replacement_) return *replacement_;
  DDPM_REQUIRE(remake_, "the decoded data is damaged ({}): start again", cause);
  std::shared_ptr<const PixelStore> again = remake_(cause);
  DDPM_REQUIRE(again->image_bytes_ == image_bytes_ && again->checksums_ == checksums_,
               "the cache of the data is damaged ({}), and the data has changed since it was read",
               cause);
  replacement_ = std::move(again);
  return *replacement_;
}

}  // namespace ddpm
