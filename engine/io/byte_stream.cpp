#include "engine/io/byte_stream.h"

#include <zlib.h>

#include <algorithm>

#include "engine/io/file_kind.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// Deflate's best case: a match of 258 bytes for every two bits.
constexpr uint64_t max_deflate_ratio = 1032;

class PlainStream : public ByteStream {
 public:
  explicit PlainStream(InputFile file)
      : ByteStream(shown(file.path()), file.size(), true), file_(std::move(file)) {}

 private:
  size_t read_some(std::span<std::byte> to) override {
    const size_t length = std::min<uint64_t>(to.size(), file_.size() - position());
    file_.read(position(), to.first(length));
    return length;
  }

  InputFile file_;
};

class MemoryStream : public ByteStream {
 public:
  MemoryStream(std::string label, Bytes bytes)
      : ByteStream(std::move(label), bytes.size(), true), bytes_(bytes) {}

 private:
  size_t read_some(std::span<std::byte> to) override {
    const size_t length = std::min<uint64_t>(to.size(), bytes_.size() - position());
    std::copy_n(bytes_.data() + position(), length, to.data());
    return length;
  }

  Bytes bytes_;
};

class GzipStream : public ByteStream {
 public:
  GzipStream(const InputFile& file, const Path& place)
      : ByteStream(shown(file.path()), file.size() * max_deflate_ratio, false),
        file_(gzopen(place.c_str(), "rbe"), gzclose) {
    if (!file_) fail_from_errno("open", file.path());
  }

 private:
  size_t read_some(std::span<std::byte> to) override {
    // Where the last read ended with the file, zlib would not go on to miss the rest of the stream.
    gzclearerr(file_.get());
    const int got = gzread(file_.get(), to.data(), std::min(to.size(), size_t{1} << 30));
    int code = Z_OK;
    const std::string_view cause = gzerror(file_.get(), &code);  // "PATH: CAUSE"
    DDPM_REQUIRE(code == Z_OK, "{} is a {} gzip file ({}); fetch it again", name(),
                 code == Z_BUF_ERROR ? "cut short" : "damaged",
                 cause.substr(std::min(cause.rfind(": ") + 2, cause.size())));
    return got;
  }

  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace

size_t ByteStream::read(std::span<std::byte> to) {
  size_t filled = 0;
  while (filled < to.size()) {
    const size_t got = read_some(to.subspan(filled));
    if (got == 0) break;
    filled += got;
    position_ += got;
  }
  return filled;
}

std::string ByteStream::text(size_t length) {
  std::string result(length, '\0');
  result.resize(read(std::as_writable_bytes(std::span(result))));
  return result;
}

void ByteStream::expect(uint64_t bytes, std::string contents) {
  contents_ = std::move(contents);
  expected_end_ = position_ + bytes;
  if (size_is_exact_ && expected_end_ != most_bytes_) fail_on_length(std::to_string(most_bytes_));
  if (expected_end_ > most_bytes_) fail_on_length(fmt::format("at most {}", most_bytes_));
}

void ByteStream::read_expected(std::span<std::byte> to) {
  if (read(to) < to.size()) fail_on_length(std::to_string(position_));
  if (position_ < expected_end_) return;
  constexpr size_t most_counted = 1 << 16;
  const size_t extra = text(most_counted).size();
  if (extra == most_counted) fail_on_length(fmt::format("at least {}", position_));
  if (extra > 0) fail_on_length(std::to_string(position_));
}

void ByteStream::fail_on_length(const std::string& actual) const {
  fail(
      "{} has the wrong length: {} needs {} bytes with the header, but there are {}; fetch or "
      "save it again",
      name_, contents_, expected_end_, actual);
}

std::unique_ptr<ByteStream> open_stream(const NamedFile& path) {
  InputFile file(path);
  const std::string start = file.text(0, 64);
  refuse_failed_download(start, path.name);
  if (is_gzip(start)) return std::make_unique<GzipStream>(file, path.place);
  return std::make_unique<PlainStream>(std::move(file));
}

std::unique_ptr<ByteStream> memory_stream(std::string name, Bytes bytes) {
  return std::make_unique<MemoryStream>(std::move(name), bytes);
}

}  // namespace ddpm
