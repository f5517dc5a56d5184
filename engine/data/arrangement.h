// What the paths of a set's images say: which are used, their splits and their classes.
#pragma once

#include "engine/data/metadata.h"

namespace ddpm {

// Leaves in `listing.images` those that are used, the training split's first. `is_archive` says
// that one folder around everything is no class.
Catalogue arrange_images(FolderListing& listing, const ReadMetadata& read,
                         const DataRequest& request, bool is_archive);

}  // namespace ddpm
