#include "engine/data/cache_file.h"

#include <array>
#include <sstream>

#include "engine/data/cache_folder.h"
#include "engine/io/crc.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

// Raise the number with any change to this layout, or to the pixels that a source gives.
constexpr std::array<char, 16> cache_magic = {"ddpm data v4"};
constexpr int64_t cache_pixels_at = 8192;

struct CacheHeader {
  std::array<char, 16> magic;
  uint64_t stamp;
  int64_t count, test_count, label_count, number_count, original_count, class_count, text_bytes;
  ImageShape shape;
  DType type;
  uint32_t tables_checksum;  // of all that follows the pixels
  uint32_t checksum;         // of all the above

  uint32_t own_checksum() const {
    return crc_of(std::as_bytes(std::span(this, 1)).first(sizeof *this - sizeof checksum));
  }
  int64_t image_bytes() const { return shape.values() * size_of(type); }
  int64_t tables_at() const { return cache_pixels_at + count * image_bytes(); }
};
static_assert(std::has_unique_object_representations_v<CacheHeader>, "padding would be hashed");

std::optional<CacheHeader> read_cache_header(const InputFile& file) {
  CacheHeader header{};
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.magic != cache_magic || header.checksum != header.own_checksum()) return {};
  return header;
}

}  // namespace

std::optional<DecodedData> read_cache_file(const Path& path, uint64_t stamp,
                                           const PixelStore::Remake& remake) try {
  InputFile file(path);
  const CacheHeader header = read_cache_header(file).value_or(CacheHeader());
  const uint64_t end = header.tables_at() + 4 * (header.count + header.label_count) +
                       8 * header.number_count + header.text_bytes;
  if (header.stamp != stamp || file.size() != end) return {};

  std::vector<uint32_t> checksums(header.count);
  std::vector<int32_t> labels(header.label_count);
  std::vector<double> numbers(header.number_count);
  std::string text(header.text_bytes, '\0');
  uint64_t at = header.tables_at();
  uint32_t checksum = 0;
  for (const std::span<std::byte> table :
       {std::as_writable_bytes(std::span(checksums)), std::as_writable_bytes(std::span(labels)),
        std::as_writable_bytes(std::span(numbers)), std::as_writable_bytes(std::span(text))}) {
    file.read(at, table);
    checksum = crc_of(table, checksum);
    at += table.size();
  }
  if (checksum != header.tables_checksum) return {};

  DecodedData data = {
      header.shape, header.type,
      std::make_shared<const PixelStore>(std::move(file), cache_pixels_at, header.image_bytes(),
                                         std::move(checksums), remake),
      Catalogue()};
  Catalogue& catalogue = data.catalogue;
  catalogue.test_count = header.test_count;
  catalogue.labels = std::move(labels);
  catalogue.numbers = std::move(numbers);
  std::istringstream strings(text);
  std::getline(strings, catalogue.why_no_labels, '\0');
  catalogue.originals.resize(header.original_count);
  for (Original& original : catalogue.originals)
    std::getline((strings >> original.height >> original.width).ignore(), original.name, '\0');
  for (std::string one; std::getline(strings, one, '\0');) {
    const bool is_class = std::ssize(catalogue.class_names) < header.class_count;
    (is_class ? catalogue.class_names : catalogue.notices).push_back(one);
  }
  return data;
} catch (const Error&) {  // asking first whether it exists would race with its renewal
  return {};
}

bool is_obsolete_cache_file(const Path& path) try {
  const InputFile file(path);
  if (!read_cache_header(file)) return true;
  const std::string source = file.text(sizeof(CacheHeader), cache_pixels_at - sizeof(CacheHeader));
  std::error_code unknown;
  return !std::filesystem::exists(source.substr(0, source.find('\0')), unknown) && !unknown;
} catch (const Error&) {
  return false;
}

CacheFileWriter::CacheFileWriter(const Path& path) try
    : path_(path), file_(path, std::filesystem::perms(0600)) {
} catch (const Error& error) {
  throw CacheFault(error.what());
}

void CacheFileWriter::reserve(double bytes) {
  bytes += cache_pixels_at + 8.0 * static_cast<double>(checksums_.size());
  trim_cache(bytes);
  as_cache_work([&] {
    require_free_space(folder_of(path_), bytes, "the data",
                       fmt::format("a smaller {} takes less", option_name("size")));
  });
}

void CacheFileWriter::store(uint64_t offset, Bytes bytes) {
  as_cache_work([&] { file_.write_at(cache_pixels_at + offset, bytes); });
}

void CacheFileWriter::finish(const Catalogue& catalogue, uint64_t stamp, const Path& source) {
  std::string text = catalogue.why_no_labels + '\0';
  for (const auto& [name, height, width] : catalogue.originals)
    text += fmt::format("{} {} {}{}", height, width, name, '\0');
  for (const std::string& name : catalogue.class_names) text += name + '\0';
  for (const std::string& notice : catalogue.notices) text += notice + '\0';
  CacheHeader header{.magic = cache_magic,
                     .stamp = stamp,
                     .count = std::ssize(checksums_),
                     .test_count = catalogue.test_count,
                     .label_count = std::ssize(catalogue.labels),
                     .number_count = std::ssize(catalogue.numbers),
                     .original_count = std::ssize(catalogue.originals),
                     .class_count = std::ssize(catalogue.class_names),
                     .text_bytes = std::ssize(text),
                     .shape = shape,
                     .type = type,
                     .tables_checksum = 0,
                     .checksum = 0};
  uint64_t at = header.tables_at();
  for (const Bytes table :
       {std::as_bytes(std::span(checksums_)), std::as_bytes(std::span(catalogue.labels)),
        std::as_bytes(std::span(catalogue.numbers)), bytes_of(text)}) {
    file_.write_at(at, table);
    header.tables_checksum = crc_of(table, header.tables_checksum);
    at += table.size();
  }
  header.checksum = header.own_checksum();
  file_.write_at(0, std::as_bytes(std::span(&header, 1)));
  file_.write_at(sizeof header, bytes_of(source.native()));
  file_.commit();
}

}  // namespace ddpm
