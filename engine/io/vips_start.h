// libvips is optional, and is started only by the work that needs it.
#pragma once

#include <string>

namespace ddpm {

// Safe to call again, and from any thread. In a build without libvips it throws, saying that
// `purpose` needs it.
void start_vips(const std::string& purpose);

}  // namespace ddpm
