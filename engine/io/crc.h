#pragma once

#include <zlib.h>

#include "engine/io/file.h"

namespace ddpm {

// CRC-32, as zip files have it.
inline uint32_t crc_of(Bytes bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace ddpm
