#pragma once

#include <zlib.h>

#include "engine/io/file.h"

namespace ddpm {

// CRC-32, as zip files have it. `previous` continues an earlier one.
inline uint32_t crc_of(Bytes bytes, uint32_t previous = 0) {
  if (bytes.empty()) return previous;  // zlib takes a null pointer as a reset
  return crc32_z(previous, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace ddpm
