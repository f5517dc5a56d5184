#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "engine/io/file.h"

namespace ddpm {

// Writes into `archive` a ZIP of uncompressed members: `member`, the first `bytes` of `contents`,
// and then `others`, by name. Past 4 GiB it is ZIP64. The caller commits.
void write_zip(AtomicFile& archive, const std::string& member, const ScratchFile& contents,
               uint64_t bytes, const std::map<std::string, std::string>& others);

}  // namespace ddpm
