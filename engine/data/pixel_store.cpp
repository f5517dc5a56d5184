#include "engine/data/pixel_store.h"

#include <sys/mman.h>
#include <zlib.h>

#include <cstring>

#include "kernels/core/check.h"

namespace ddpm {

uint32_t checksum_of(Bytes bytes, uint32_t previous) {
  if (bytes.empty()) return previous;  // zlib takes a null pointer as a reset
  return crc32_z(previous, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

PixelStore::PixelStore(std::vector<std::byte> pixels, size_t image_bytes)
    : image_bytes_(image_bytes), owned_(std::move(pixels)), pixels_(owned_.data()) {
  DDPM_REQUIRE(image_bytes > 0 && owned_.size() % image_bytes == 0,
               "{} bytes are not a whole number of images of {} bytes", owned_.size(), image_bytes);
  for (size_t at = 0; at < owned_.size(); at += image_bytes) {
    checksums_.push_back(checksum_of({pixels_ + at, image_bytes}));
  }
}

PixelStore::PixelStore(const InputFile& file, size_t offset, size_t image_bytes,
                       std::vector<uint32_t> checksums)
    : image_bytes_(image_bytes), checksums_(std::move(checksums)) {
  void* address = ::mmap(nullptr, file.size(), PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail_from_errno("map", file.path());
  mapping_ = {static_cast<std::byte*>(address), file.size()};
  pixels_ = mapping_.data() + offset;
}

PixelStore::~PixelStore() {
  if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
}

void PixelStore::copy_image(int64_t row, std::byte* to) const {
  std::memcpy(to, pixels_ + row * image_bytes_, image_bytes_);
  if (!mapping_.empty()) limit_resident_pages(row * image_bytes_);
}

// Pages that were read count as this process's memory until it lets them go. They stay in the
// system's file cache, so taking them up again is cheap.
void PixelStore::limit_resident_pages(size_t offset) const {
  constexpr size_t budget = size_t{32} << 20;
  constexpr size_t neighbours = size_t{64} << 10;  // Linux maps this much around each fault
  if (mapping_.size() <= budget) return;
  const bool follows_on = last_end_.exchange(offset + image_bytes_) == offset;
  if ((touched_bytes_ += image_bytes_ + (follows_on ? 0 : neighbours)) < budget) return;
  touched_bytes_ = 0;
  ::madvise(mapping_.data(), mapping_.size(), MADV_DONTNEED);  // advice: failing changes no result
}

}  // namespace ddpm
