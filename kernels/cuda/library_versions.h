// LD_LIBRARY_PATH or pip's wheels can put other libraries in the place of those that were built
// against. These throw Error, with the file's path, unless the loaded ones suit this build.
#pragma once

#include <cstddef>
#include <string>

namespace ddpm::cuda {

void check_cudnn_and_cublas();

// Versions count as 10000·major + 100·minor + patch. The major one must be the build's.
// `function` is any of the library's own.
void check_library_version(const char* library, const void* function, size_t loaded, size_t least);

std::string version_text(size_t version);

}  // namespace ddpm::cuda
