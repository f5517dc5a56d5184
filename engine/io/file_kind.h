// Telling what a file is from its first bytes, so that a refusal can say so.
#pragma once

#include <string_view>

#include "engine/io/file.h"

namespace ddpm {

// Throws for what a failed download leaves in a file's place: nothing, a Git LFS pointer or a web
// page. `start` is the file's first bytes, 64 or more where it has them.
void refuse_failed_download(std::string_view start, const Path& path);

bool is_zip(std::string_view start);
bool is_gzip(std::string_view start);
// Protocol 2 and later, which Python 3 and PyTorch write.
bool is_pickle(std::string_view start);

}  // namespace ddpm
