#include "engine/data/cache_file.h"

#include <array>
#include <limits>
#include <sstream>

#include "engine/data/pixel_store.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// Raise the number with any change to this layout, or to the pixels that a source gives.
constexpr std::array<char, 16> cache_magic = {"ddpm data v2"};
constexpr int64_t cache_pixels_at = 4096;

struct CacheHeader {
  std::array<char, 16> magic;
  uint64_t stamp;
  int64_t count, test_count, label_count, class_count, text_bytes;
  ImageShape shape;
  DType type;
  uint32_t tables_checksum;  // of all that follows the pixels
  uint32_t checksum;         // of all the above

  uint32_t own_checksum() const {
    return checksum_of(std::as_bytes(std::span(this, 1)).first(sizeof *this - sizeof checksum));
  }
  int64_t image_bytes() const { return shape.values() * size_of(type); }
  int64_t tables_at() const { return cache_pixels_at + count * image_bytes(); }
};
static_assert(std::has_unique_object_representations_v<CacheHeader>, "padding would be hashed");

template <class Integer>
std::vector<Integer> quantised(std::span<const float> image) {
  constexpr float middle = std::numeric_limits<Integer>::max() / 2.0F;
  std::vector<Integer> levels(image.size());
  Integer* to = levels.data();
  for (size_t i = 0; i < image.size(); ++i) {
    to[i] = static_cast<Integer>(image[i] * middle + (middle + 0.5F));
  }
  return levels;
}

}  // namespace

std::optional<CachedData> read_cache_file(const Path& path, uint64_t stamp) {
  std::optional<InputFile> file;
  try {
    file.emplace(path);
  } catch (const Error&) {  // asking first whether it exists would race with its renewal
    return {};
  }
  CacheHeader header{};
  if (file->size() < sizeof header) return {};
  file->read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.magic != cache_magic || header.checksum != header.own_checksum()) return {};
  const uint64_t end =
      header.tables_at() + 4 * (header.count + header.label_count) + header.text_bytes;
  if (header.stamp != stamp || file->size() != end) return {};

  std::vector<uint32_t> checksums(header.count);
  std::vector<int32_t> labels(header.label_count);
  std::string text(header.text_bytes, '\0');
  uint64_t at = header.tables_at();
  uint32_t checksum = 0;
  for (const std::span<std::byte> table :
       {std::as_writable_bytes(std::span(checksums)), std::as_writable_bytes(std::span(labels)),
        std::as_writable_bytes(std::span(text))}) {
    file->read(at, table);
    checksum = checksum_of(table, checksum);
    at += table.size();
  }
  if (checksum != header.tables_checksum) return {};

  auto store = std::make_shared<const PixelStore>(std::move(*file), cache_pixels_at,
                                                  header.image_bytes(), std::move(checksums));
  CachedData data{Dataset(header.shape, header.type, std::move(store)), header.test_count, {}};
  data.all.labels = std::move(labels);
  std::istringstream strings(text);
  for (std::string one; std::getline(strings, one, '\0');) {
    const bool is_class = std::ssize(data.all.class_names) < header.class_count;
    (is_class ? data.all.class_names : data.notices).push_back(one);
  }
  return data;
}

CacheFileWriter::CacheFileWriter(const Path& path)
    : path_(path), scratch_(path.string() + ".unpacked"), file_(path) {
  std::filesystem::remove_all(scratch_);  // what a killed process left
}

CacheFileWriter::~CacheFileWriter() {
  std::error_code left_for_next_time;
  std::filesystem::remove_all(scratch_, left_for_next_time);
}

void CacheFileWriter::start(ImageShape shape, DType type, int64_t count) {
  require_free_space(folder_of(path_), static_cast<double>(count) * shape.values() * size_of(type),
                     fmt::format("decoding {} images of {}x{}x{}", count, shape.height, shape.width,
                                 shape.channels),
                     "pass a smaller --size, or set DDPM_CACHE_DIR to a folder on a larger disk");
  shape_ = shape;
  type_ = type;
  checksums_.resize(count);
}

void CacheFileWriter::put(int64_t index, std::span<const float> image) {
  const auto write = [&](const auto& values) {
    const Bytes bytes = std::as_bytes(std::span(values));
    checksums_[index] = checksum_of(bytes);
    file_.write_at(cache_pixels_at + index * bytes.size(), bytes);
  };
  if (type_ == DType::u8) return write(quantised<uint8_t>(image));
  if (type_ == DType::u16) return write(quantised<uint16_t>(image));
  write(image);
}

void CacheFileWriter::finish(const Catalogue& catalogue, uint64_t stamp) {
  std::string text;
  for (const std::string& name : catalogue.class_names) text += name + '\0';
  for (const std::string& notice : catalogue.notices) text += notice + '\0';
  CacheHeader header{.magic = cache_magic,
                     .stamp = stamp,
                     .count = std::ssize(checksums_),
                     .test_count = catalogue.test_count,
                     .label_count = std::ssize(catalogue.labels),
                     .class_count = std::ssize(catalogue.class_names),
                     .text_bytes = std::ssize(text),
                     .shape = shape_,
                     .type = type_,
                     .tables_checksum = 0,
                     .checksum = 0};
  uint64_t at = header.tables_at();
  for (const Bytes table : {std::as_bytes(std::span(checksums_)),
                            std::as_bytes(std::span(catalogue.labels)), bytes_of(text)}) {
    file_.write_at(at, table);
    header.tables_checksum = checksum_of(table, header.tables_checksum);
    at += table.size();
  }
  header.checksum = header.own_checksum();
  file_.write_at(0, std::as_bytes(std::span(&header, 1)));
  file_.commit();
}

}  // namespace ddpm
