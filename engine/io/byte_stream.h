// Reading from start to end, whether the bytes lie in a file, a gzip file, a ZIP or memory.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "engine/io/file.h"

namespace ddpm {

class ByteStream {
 public:
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;
  virtual ~ByteStream() = default;

  // Ready for a message.
  const std::string& name() const { return name_; }
  uint64_t position() const { return position_; }

  // Returns how many bytes it read, which is less than `to.size()` only at the end.
  size_t read(std::span<std::byte> to);
  std::string text(size_t length);

  // Says that exactly `bytes` remain, as `contents` (such as "its shape [2, 3]") needs. A stream
  // that cannot hold them is refused now, before the caller allocates; others as they are read.
  void expect(uint64_t bytes, std::string contents);
  // Reads the next part of what was expected. The last part also checks the end and any checksum.
  void read_expected(std::span<std::byte> to);

 protected:
  ByteStream(std::string name, uint64_t most_bytes, bool size_is_exact)
      : name_(std::move(name)), most_bytes_(most_bytes), size_is_exact_(size_is_exact) {}

 private:
  // 0 only at the end.
  virtual size_t read_some(std::span<std::byte> to) = 0;
  [[noreturn]] void fail_on_length(const std::string& actual) const;

  std::string name_, contents_;
  uint64_t most_bytes_, position_ = 0, expected_end_ = 0;
  bool size_is_exact_;
};

// Unpacks as it reads if the file is gzipped.
std::unique_ptr<ByteStream> open_stream(const NamedFile& path);

std::unique_ptr<ByteStream> memory_stream(std::string name, Bytes bytes);

}  // namespace ddpm
