#include "engine/io/tensorboard.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <optional>

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// The first byte of each protobuf field: its number times 8, plus how it is encoded.
namespace event_key {
constexpr char wall_time = 0x09, step = 0x10, file_version = 0x1a, summary = 0x2a;  // Event
constexpr char session_log = 0x3a, status = 0x08;                           // Event, SessionLog
constexpr char value = 0x0a;                                                // Summary
constexpr char tag = 0x0a, simple_value = 0x15, image = 0x22;               // Value
constexpr char height = 0x08, width = 0x10, colorspace = 0x18, png = 0x22;  // Image
}  // namespace event_key

template <class Number>
std::string raw_bytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// CRC-32C, which is not zlib's CRC, then rotated and offset as TensorFlow's records have it.
std::string masked_crc(std::string_view bytes) {
  static constexpr std::array<uint32_t, 256> table = [] {
    std::array<uint32_t, 256> remainders{};
    for (uint32_t i = 0; i < 256; ++i) {
      uint32_t crc = i;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
      remainders[i] = crc;
    }
    return remainders;
  }();
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = table[(crc ^ static_cast<uint8_t>(byte)) & 0xff] ^ (crc >> 8);
  crc = ~crc;
  return raw_bytes((crc >> 15 | crc << 17) + 0xa282ead8U);
}

std::string varint_field(char key, uint64_t number) {
  std::string field(1, key);
  for (; number >= 0x80; number >>= 7) field += static_cast<char>(number | 0x80);
  return field + static_cast<char>(number);
}

std::string bytes_field(char key, const std::string& bytes) {
  return varint_field(key, bytes.size()) + bytes;
}

std::string event_record(const std::string& fields) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event = event_key::wall_time + raw_bytes(now.count()) + fields;
  const std::string length = raw_bytes(uint64_t{event.size()});
  return length + masked_crc(length) + event + masked_crc(event);
}

// The step follows the wall time, in every event that has one.
std::optional<int64_t> step_of_event(std::string_view event) {
  constexpr size_t key_at = 1 + sizeof(double);
  if (event.size() <= key_at || event[key_at] != event_key::step) return {};
  uint64_t step = 0;
  int shift = 0;
  for (const char byte : event.substr(key_at + 1, 10)) {
    step |= static_cast<uint64_t>(byte & 0x7f) << shift;
    shift += 7;
    if ((byte & 0x80) == 0) break;
  }
  return static_cast<int64_t>(step);
}

size_t event_bytes_to_keep(const Path& path, int64_t last_step) {
  const InputFile file(path);
  constexpr uint64_t head_bytes = 12, crc_bytes = 4;
  uint64_t kept = 0;
  while (file.size() - kept >= head_bytes + crc_bytes) {
    const std::string head = file.text(kept, head_bytes);
    uint64_t length = 0;
    std::memcpy(&length, head.data(), sizeof length);
    if (!head.ends_with(masked_crc(raw_bytes(length)))) break;
    if (length > file.size() - kept - head_bytes - crc_bytes) break;
    const std::string body = file.text(kept + head_bytes, length + crc_bytes);
    const std::string_view event = std::string_view(body).substr(0, length);
    if (!body.ends_with(masked_crc(event)) || step_of_event(event) > last_step) break;
    kept += head_bytes + body.size();
  }
  return kept;
}

}  // namespace

void TensorBoardLog::add_value(int64_t step, const std::string& value) {
  pending_ += event_record(varint_field(event_key::step, step) +
                           bytes_field(event_key::summary, bytes_field(event_key::value, value)));
}

void TensorBoardLog::scalar(const std::string& tag, int64_t step, float value) {
  add_value(step, bytes_field(event_key::tag, valid_utf8(tag)) + event_key::simple_value +
                      raw_bytes(value));
}

void TensorBoardLog::image(const std::string& tag, int64_t step, const Picture& picture) {
  const std::string fields = varint_field(event_key::height, picture.shape.height) +
                             varint_field(event_key::width, picture.shape.width) +
                             varint_field(event_key::colorspace, picture.shape.channels) +
                             bytes_field(event_key::png, encode_png(picture));
  add_value(step,
            bytes_field(event_key::tag, valid_utf8(tag)) + bytes_field(event_key::image, fields));
}

std::vector<Path> TensorBoardLog::files(const Path& path) {
  std::vector<Path> found;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder_of(path), missing)) {
    const std::string name = entry.path().filename(), first = path.filename();
    if (name.starts_with(first) &&
        name.find_first_not_of(".0123456789", first.size()) == std::string::npos) {
      found.push_back(path.string() + name.substr(first.size()));
    }
  }
  std::sort(found.begin(), found.end());
  return found;
}

void TensorBoardLog::open() {
  const std::vector<Path> earlier = files(path_);
  std::vector<std::pair<Path, size_t>> too_long;
  for (const Path& file : earlier) {
    const size_t kept = event_bytes_to_keep(file, first_step_);
    if (kept < InputFile(file).size()) too_long.emplace_back(file, kept);
  }
  Path newest = earlier.empty() ? path_ : earlier.back();
  if (!too_long.empty()) {
    const int number = newest == path_ ? 0 : std::atoi(newest.extension().c_str() + 1);
    newest = fmt::format("{}.{:06}", path_.string(), number + 1);
  }
  AppendFile file(newest, SIZE_MAX);
  for (const auto& [path, kept] : too_long) const AppendFile shortened(path, kept);
  file_.emplace(std::move(file));
  if (too_long.empty()) return;
  // It makes TensorBoard forget the steps from there on. Some versions pass over the first one.
  constexpr int kStart = 1;
  const std::string restart =
      event_record(varint_field(event_key::step, first_step_ + 1) +
                   bytes_field(event_key::session_log, varint_field(event_key::status, kStart)));
  pending_.insert(0, restart + restart);
}

void TensorBoardLog::flush() {
  if (pending_.size() > max_unwritten_log_bytes) pending_.clear();
  if (!file_) open();
  if (file_->size() == 0) {
    file_->write(event_record(bytes_field(event_key::file_version, "brain.Event:2")));
  }
  file_->write(pending_);
  pending_.clear();
}

}  // namespace ddpm
