// Decoding once: one cache file for each data path and request, renewed when the files change.
#pragma once

#include "engine/data/cache_file.h"

namespace ddpm {

// Of several processes that ask at once, one decodes and the others wait for it. A cache that
// fails, now or while the pixels are in use, costs only the time to decode without it.
DecodedData load_through_cache(const Source& source, const DataRequest& request);

}  // namespace ddpm
