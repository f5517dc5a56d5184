// What the paths of a set's images say: which are used, their splits and their classes.
#pragma once

#include "engine/data/metadata.h"
#include "engine/data/source.h"

namespace ddpm {

// Leaves in `contents.images` those that are used, in their order, the training split's first.
Catalogue arrange_images(const Tree& tree, TreeContents& contents, const DataRequest& request);

}  // namespace ddpm
