// The file that holds decoded data. In order: a header; from byte 4096 the pixels, [N, H, W, C];
// a CRC-32 of each image; the labels; the class names and notices, each ended by a NUL.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/data/source.h"

namespace ddpm {

struct CachedData {
  Dataset all;
  int64_t test_count = 0;
  std::vector<std::string> notices;
};

// Nothing if the file is missing, damaged, of another version, or has another `stamp`.
std::optional<CachedData> read_cache_file(const Path& path, uint64_t stamp);

class CacheFileWriter : public ImageSink {
 public:
  explicit CacheFileWriter(const Path& path);
  ~CacheFileWriter() override;

  Path scratch_folder() const override { return scratch_; }
  void start(ImageShape shape, DType type, int64_t count) override;
  void put(int64_t index, std::span<const float> image) override;
  // The file appears only now, and whole.
  void finish(const Catalogue& catalogue, uint64_t stamp);

 private:
  Path path_, scratch_;
  AtomicFile file_;
  ImageShape shape_;
  DType type_ = DType::u8;
  std::vector<uint32_t> checksums_;
};

}  // namespace ddpm
