// The file that holds decoded data. In order: a header, and the path of the source; from byte 8192
// the pixels, [N, H, W, C]; a CRC-32 of each image; the labels; the numbers; and the texts, each
// ended by a NUL: why there are no labels, the originals, the class names and the notices.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/data/pixel_sink.h"
#include "engine/data/pixel_store.h"

namespace ddpm {

struct DecodedData {
  ImageShape shape;
  DType type;
  std::shared_ptr<const PixelStore> pixels;
  Catalogue catalogue;
};

// Nothing if the file is missing, damaged, of another version, or has another `stamp`.
std::optional<DecodedData> read_cache_file(const Path& path, uint64_t stamp,
                                           const PixelStore::Remake& remake);

// Whether it is of an earlier version, or its source has been removed.
bool is_obsolete_cache_file(const Path& path);

// The cache has failed, and not the data. It is no Error, so that no source takes it for its own.
class CacheFault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Turns an Error into a CacheFault.
template <class Work>
auto as_cache_work(Work work) {
  try {
    return work();
  } catch (const Error& error) {
    throw CacheFault(error.what());
  }
}

class CacheFileWriter : public PixelSink {
 public:
  explicit CacheFileWriter(const Path& path);
  // The file appears only now, and whole.
  void finish(const Catalogue& catalogue, uint64_t stamp, const Path& source);

 private:
  void reserve(double bytes) override;
  void store(uint64_t offset, Bytes bytes) override;

  Path path_;
  AtomicFile file_;
};

}  // namespace ddpm
