// What a TIFF says of its bands, which libvips does not pass on.
#pragma once

#include "engine/data/tree.h"

namespace ddpm {

// Whether the first page's last band is alpha, and not infrared, say. Refuses a colour space that
// libvips would take for another. Only builds with libvips have this.
bool tiff_has_alpha(const TreeFile& file);

}  // namespace ddpm
