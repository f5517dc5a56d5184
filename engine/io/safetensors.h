// The safetensors format: a JSON header, then raw little-endian tensors.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/io/file.h"

namespace ddpm {

using Metadata = std::map<std::string, std::string>;

// Checks the whole header when it opens. It goes on reading the file that it opened, even if
// another is renamed over it.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const Path& path);

  const Path& path() const { return file_.path(); }
  const Metadata& metadata() const;
  // Every tensor's shape, by name.
  const std::map<std::string, std::vector<int64_t>>& shapes() const;
  // Converts from F64, F32, F16 or BF16, and refuses other types by name.
  std::vector<float> floats(const std::string& name) const;

 private:
  struct Place {
    std::string dtype;
    uint64_t offset = 0, bytes = 0;  // in the file
  };

  void check_places(uint64_t data_start) const;

  InputFile file_;
  Metadata metadata_;
  std::map<std::string, std::vector<int64_t>> shapes_;
  std::map<std::string, Place> places_;
};

struct NamedFloats {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<float> values;
};

// A tensor whose values are made only when they are written, so that a file needs no second copy.
struct LazyFloats {
  std::string name;
  std::vector<int64_t> shape;
  std::function<std::vector<float>()> values;
};

// The length of the header that these would get.
size_t safetensors_header_bytes(std::span<const LazyFloats> tensors, const Metadata& metadata);

// Atomic and durable. The same arguments give the same bytes.
void write_safetensors(const Path& path, std::span<const LazyFloats> tensors,
                       const Metadata& metadata);
void write_safetensors(const Path& path, std::span<const NamedFloats> tensors,
                       const Metadata& metadata);

}  // namespace ddpm
