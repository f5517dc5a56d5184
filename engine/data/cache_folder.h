// Keeping the cache private to its user, and within its bound.
#pragma once

#include <string>

#include "engine/io/file.h"

namespace ddpm {

// The folder `name` of the cache, such as "data" or "features", which only this user can enter.
// It is made if need be. Throws if that fails.
Path private_cache_folder(const std::string& name);

// $DDPM_CACHE_GIB in bytes, for decoded data and features together.
double cache_limit();

// Puts a file of the cache last in line for removal.
void mark_as_used(const Path& file);

// Removes the decoded data and features that have gone unused for long or whose source is gone,
// and then the least recently used, until `wanted` more bytes fit in the limit and on the disk.
// `kept` stays. A process that has a removed file open goes on reading it. It never throws.
void trim_cache(double wanted = 0, const Path& kept = Path());

}  // namespace ddpm
