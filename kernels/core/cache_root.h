#pragma once

#include <cstdlib>
#include <filesystem>
#include <utility>

namespace ddpm {

// $DDPM_CACHE_DIR, else $XDG_CACHE_HOME/ddpm, else ~/.cache/ddpm. It may not exist yet. Empty if
// none of these variables is set.
inline std::filesystem::path cache_root() {
  for (const auto& [variable, below] :
       {std::pair{"DDPM_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "ddpm"}, {"HOME", ".cache/ddpm"}}) {
    const char* folder = std::getenv(variable);
    if (folder == nullptr || *folder == '\0') continue;
    return *below == '\0' ? folder : std::filesystem::path(folder) / below;
  }
  return {};
}

}  // namespace ddpm
