#pragma once

#include <cstdint>
#include <string>

#include "engine/io/file.h"

namespace ddpm {

// Writes into `archive` a ZIP with one uncompressed member: the first `bytes` of `contents`. Past
// 4 GiB it is ZIP64. The caller commits.
void write_zip(AtomicFile& archive, const std::string& member, const ScratchFile& contents,
               uint64_t bytes);

}  // namespace ddpm
