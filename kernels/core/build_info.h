#pragma once

#include <string>

namespace ddpm {

// The version, then CUDA, cuDNN and the build's options.
// It does not end in a newline.
std::string build_description();

}  // namespace ddpm
