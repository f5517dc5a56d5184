// Descriptions of cards, for which cuDNN builds plans with no GPU.
#pragma once

#include "tests/support/files.h"

namespace ddpm::test {

inline std::string h200_properties() {
  return read_file(DDPM_SOURCE_DIR "/tests/golden/h200-device-properties.json");
}

// An H200 in all but its architecture and shared memory: enough to get that family's engines.
inline std::string properties_of(int architecture, int shared_bytes) {
  std::string json = h200_properties();
  const auto replace = [&](const std::string& key, const std::string& old, int value) {
    json.replace(json.find(key + old) + key.size(), old.size(), std::to_string(value));
  };
  replace("\"deviceVer\":", "900", architecture * 10);
  replace("\"maxSharedMemoryPerBlockOptin\":", "232448", shared_bytes);
  return json;
}

}  // namespace ddpm::test
