#include "engine/io/safetensors.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <tuple>

#include "engine/io/file_kind.h"
#include "engine/io/json.h"
#include "engine/io/numbers.h"
#include "engine/io/text.h"
#include "engine/tensor.h"
#include "kernels/core/check.h"
#include "kernels/core/portable.h"

namespace ddpm {
namespace {

constexpr size_t max_tensor_rank = 32;
constexpr const char* metadata_key = "__metadata__";

// 0 for a name that the format does not have.
int safetensors_element_bytes(const std::string& dtype) {
  static const std::map<std::string, int> sizes = {
      {"F64", 8},     {"I64", 8},     {"U64", 8},  {"C64", 8}, {"F32", 4}, {"I32", 4},
      {"U32", 4},     {"F16", 2},     {"BF16", 2}, {"I16", 2}, {"U16", 2}, {"F8_E4M3", 1},
      {"F8_E5M2", 1}, {"F8_E8M0", 1}, {"BOOL", 1}, {"I8", 1},  {"U8", 1}};
  const auto found = sizes.find(dtype);
  return found == sizes.end() ? 0 : found->second;
}

std::string read_safetensors_header(const InputFile& file) {
  const std::string name = shown(file.path());
  const std::string start = file.text(0, 64);
  refuse_failed_download(start, file.path());
  uint64_t length = std::numeric_limits<uint64_t>::max();
  if (start.size() >= sizeof length) std::memcpy(&length, start.data(), sizeof length);
  if (length > max_json_bytes) {
    // Only now, since a true header's length can begin with the bytes of a pickle.
    DDPM_REQUIRE(!is_zip(start) && !is_pickle(start),
                 "{} is a PyTorch pickle, not safetensors. A pickle can run code, so it is never "
                 "opened; convert it with: python -c \"import sys, torch, safetensors.torch as s; "
                 "s.save_file(torch.load(sys.argv[1], 'cpu', weights_only=True), sys.argv[2])\" "
                 "'{}' '{}'",
                 name, name, shown(Path(file.path()).replace_extension(".safetensors")));
    DDPM_REQUIRE(start.size() >= sizeof length,
                 "{} is cut short: {} bytes are too few for a safetensors file", name, file.size());
    fail(
        "{} is not a safetensors file, or is damaged: it claims a header of {} bytes, and the "
        "limit is {}",
        name, length, max_json_bytes);
  }
  DDPM_REQUIRE(length <= file.size() - sizeof length,
               "{} is cut short: it has {} bytes, but its header alone takes {}; fetch it again",
               name, file.size(), length + sizeof length);
  std::string header = file.text(sizeof length, length);
  DDPM_REQUIRE(header.find('\0') == std::string::npos,
               "{} is damaged: its safetensors header holds a NUL byte", name);
  return header;
}

std::vector<int64_t> natural_numbers(const Json& entry, const char* key, const std::string& where) {
  const auto list = entry.find(key);
  DDPM_REQUIRE(list != entry.end() && list->is_array() && list->size() <= max_tensor_rank,
               "{} needs \"{}\" as a list of at most {} numbers", where, key, max_tensor_rank);
  std::vector<int64_t> numbers;
  for (const Json& item : *list) {
    DDPM_REQUIRE(item.is_number_unsigned() && item.get<uint64_t>() <= uint64_t{1} << 62,
                 "{} has {} in \"{}\", which overflows or is not a size", where,
                 excerpt(to_text(item)), key);
    numbers.push_back(item.get<int64_t>());
  }
  return numbers;
}

Metadata metadata_from(const Json& entry, const std::string& name) {
  DDPM_REQUIRE(entry.is_object() || entry.is_null(), "{}: {} must be an object", name,
               metadata_key);
  Metadata metadata;
  for (auto item = entry.begin(); item != entry.end(); ++item) {
    DDPM_REQUIRE(item->is_string(), "{}: the metadata \"{}\" must be a string", name,
                 excerpt(item.key()));
    metadata[item.key()] = item->get<std::string>();
  }
  return metadata;
}

std::string header_text(std::span<const LazyFloats> tensors, const Metadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  int64_t offset = 0;
  for (const LazyFloats& tensor : tensors) {
    const int64_t bytes = array_bytes(tensor.shape, sizeof(float)).value_or(0);
    DDPM_REQUIRE(tensor.name != metadata_key && !header.contains(tensor.name),
                 "cannot write a safetensors file: the name \"{}\" is taken", excerpt(tensor.name));
    header[tensor.name] = {
        {"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = to_text(header);
  text.resize(round_up(text.size(), size_t{8}), ' ');
  return text;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const Path& path) : file_(path) {
  const std::string name = shown(path);
  const std::string text = read_safetensors_header(file_);
  const uint64_t data_start = sizeof(uint64_t) + text.size();
  const Json header = parse_json(text, "the safetensors header of " + name);
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == metadata_key) {
      metadata_ = metadata_from(*entry, name);
      continue;
    }
    const std::string where = fmt::format("{}: tensor \"{}\"", name, excerpt(entry.key()));
    DDPM_REQUIRE(entry->contains("dtype") && entry->at("dtype").is_string(),
                 "{} needs \"dtype\" as a string", where);
    const auto dtype = entry->at("dtype").get<std::string>();
    const int element_bytes = safetensors_element_bytes(dtype);
    DDPM_REQUIRE(element_bytes != 0, "{} has the unknown dtype \"{}\"", where, excerpt(dtype));
    std::vector<int64_t> shape = natural_numbers(*entry, "shape", where);
    const std::optional<int64_t> bytes = array_bytes(shape, element_bytes);
    DDPM_REQUIRE(bytes, "{} has the shape {}, whose size overflows", where, describe(shape));
    const std::vector<int64_t> ends = natural_numbers(*entry, "data_offsets", where);
    DDPM_REQUIRE(ends.size() == 2 && ends[1] - ends[0] == *bytes,
                 "{} is {} {}, which takes {} bytes, but its data_offsets are {}", where, dtype,
                 describe(shape), *bytes, describe(ends));
    shapes_[entry.key()] = std::move(shape);
    places_[entry.key()] = {dtype, data_start + ends[0], static_cast<uint64_t>(*bytes)};
  }
  check_places(data_start);
}

void SafetensorsFile::check_places(uint64_t data_start) const {
  std::vector<std::tuple<uint64_t, uint64_t, std::string_view>> in_order;
  in_order.reserve(places_.size());
  for (const auto& [key, place] : places_) in_order.emplace_back(place.offset, place.bytes, key);
  std::sort(in_order.begin(), in_order.end());
  const std::string name = shown(file_.path());
  uint64_t end = data_start;
  std::string_view previous;
  for (const auto& [offset, bytes, key] : in_order) {
    DDPM_REQUIRE(offset >= end, "{} is damaged: tensors \"{}\" and \"{}\" overlap", name,
                 excerpt(previous), excerpt(key));
    DDPM_REQUIRE(offset == end, "{} is damaged: a gap of {} bytes comes before tensor \"{}\"", name,
                 offset - end, excerpt(key));
    end += bytes;
    previous = key;
  }
  DDPM_REQUIRE(end == file_.size(), "{} is {}: its header describes {} bytes, but it has {}", name,
               end > file_.size() ? "cut short" : "too long", end, file_.size());
}

const Metadata& SafetensorsFile::metadata() const { return metadata_; }

const std::map<std::string, std::vector<int64_t>>& SafetensorsFile::shapes() const {
  return shapes_;
}

std::vector<float> SafetensorsFile::floats(const std::string& name) const {
  const auto found = places_.find(name);
  DDPM_REQUIRE(found != places_.end(), "{} has no tensor \"{}\"", shown(file_.path()),
               excerpt(name));
  const Place& place = found->second;
  const std::string& dtype = place.dtype;
  DDPM_REQUIRE(dtype == "F64" || dtype == "F32" || dtype == "F16" || dtype == "BF16",
               "{}: tensor \"{}\" is {}, and only F64, F32, F16 and BF16 can be read",
               shown(file_.path()), excerpt(name), dtype);
  const NumberFormat format{
      dtype == "BF16" ? NumberFormat::Kind::brain_float : NumberFormat::Kind::ieee_float,
      safetensors_element_bytes(dtype)};
  std::vector<float> values(place.bytes / format.bytes);
  if (dtype == "F32") {
    file_.read(place.offset, std::as_writable_bytes(std::span(values)));
  } else {
    std::vector<std::byte> stored(place.bytes);
    file_.read(place.offset, stored);
    decode_numbers(format, stored.data(), values);
  }
  return values;
}

size_t safetensors_header_bytes(std::span<const LazyFloats> tensors, const Metadata& metadata) {
  return header_text(tensors, metadata).size();
}

void write_safetensors(const Path& path, std::span<const NamedFloats> tensors,
                       const Metadata& metadata) {
  std::vector<LazyFloats> lazy;
  for (const NamedFloats& tensor : tensors)
    lazy.push_back({tensor.name, tensor.shape, [&tensor] { return tensor.values; }});
  write_safetensors(path, lazy, metadata);
}

void write_safetensors(const Path& path, std::span<const LazyFloats> tensors,
                       const Metadata& metadata) {
  std::string text = header_text(tensors, metadata);
  const uint64_t length = text.size();
  DDPM_REQUIRE(length <= max_json_bytes,
               "cannot write {}: its header would take {} bytes, and the limit is {}", shown(path),
               length, max_json_bytes);
  text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);

  AtomicFile file(path);
  for (const LazyFloats& tensor : tensors) {
    const std::vector<float> values = tensor.values();
    const Bytes bytes = std::as_bytes(std::span(values));
    DDPM_REQUIRE(array_bytes(tensor.shape, sizeof(float)) == std::ssize(bytes),
                 "cannot write {}: tensor \"{}\" has the shape {} but {} values", shown(path),
                 excerpt(tensor.name), describe(tensor.shape), values.size());
    // Most tensors are tiny, and each write is a round trip on a network file system.
    if (text.size() + bytes.size() <= (1 << 20)) {
      text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      continue;
    }
    file.write(bytes_of(text));
    file.write(bytes);
    text.clear();
  }
  file.write(bytes_of(text));
  file.commit();
}

}  // namespace ddpm
