// The repository's and the build's files, also once `scripts/gpu-check --pack` has moved them.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace ddpm::test {

// `path` is where the build saw the file: DDPM_PROGRAM, or one under DDPM_SOURCE_DIR.
inline std::string located(const std::filesystem::path& path) {
  const char* root = std::getenv("DDPM_UNPACKED_AT");
  return root != nullptr ? root / path.lexically_relative(DDPM_SOURCE_DIR) : path;
}

inline std::filesystem::path golden_path(const std::string& name) {
  return located(DDPM_SOURCE_DIR "/tests/golden/" + name);
}

}  // namespace ddpm::test
