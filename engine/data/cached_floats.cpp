#include "engine/data/cached_floats.h"

#include <fmt/core.h>

#include "engine/data/cache_folder.h"
#include "engine/data/digest.h"
#include "engine/io/crc.h"
#include "engine/io/safetensors.h"

namespace ddpm {
namespace {

Path file_of(const CachedFloats& cached) {
  Digest digest;
  digest.add(cached.maker);
  return private_cache_folder("features") /
         fmt::format("{}-{:016x}.safetensors", cached.subject, digest.value());
}

Metadata checksum_metadata(const std::vector<float>& values) {
  return {{"crc32", std::to_string(crc_of(std::as_bytes(std::span(values))))}};
}

}  // namespace

std::vector<float> CachedFloats::read() const try {
  const SafetensorsFile file(file_of(*this));
  mark_as_used(file.path());
  std::vector<float> values =
      file.shapes().contains("features") ? file.floats("features") : std::vector<float>();
  return file.metadata() == checksum_metadata(values) ? values : std::vector<float>();
} catch (const std::exception&) {
  return {};
}

void CachedFloats::write(const std::vector<float>& values) const {
  trim_cache(static_cast<double>(values.size() * sizeof(float)));
  const Path path = file_of(*this);
  const std::vector tensors = {NamedFloats{"features", {std::ssize(values)}, values}};
  write_safetensors(path, tensors, checksum_metadata(values));
  std::filesystem::permissions(path, std::filesystem::perms(0600));
  trim_cache();
}

}  // namespace ddpm
