#include "engine/io/vips_start.h"

#ifdef DDPM_WITH_VIPS
#include <vips/vips.h>
#endif

#include "kernels/core/check.h"

namespace ddpm {

#ifdef DDPM_WITH_VIPS

void start_vips(const std::string& purpose) {
  static const bool started = [] {
    // Its warnings name no file, and whatever matters comes back as an error.
    g_log_set_handler(
        "VIPS", G_LOG_LEVEL_WARNING, [](const char*, GLogLevelFlags, const char*, void*) {},
        nullptr);
    if (VIPS_INIT("ddpm") != 0) return false;
    vips_cache_set_max(0);    // it would keep files open, and remember them after they change
    vips_concurrency_set(1);  // our threads each take a whole file
    return true;
  }();
  DDPM_REQUIRE(started, "{} needs libvips, which did not start: {}", purpose, vips_error_buffer());
}

#else

void start_vips(const std::string& purpose) {
  fail("{} needs libvips, and this build has none; install libvips-dev and build again", purpose);
}

#endif

}  // namespace ddpm
