// Decoding many image files into the one shape that they all get.
#pragma once

#include "engine/data/image_file.h"
#include "engine/data/source.h"

namespace ddpm {

// Calls its argument once for each image, in any order and from any thread.
using VisitImages = std::function<void(const VisitFile&)>;

// It adds notices to the catalogue, and their sizes to its originals.
void decode_image_set(int64_t count, const VisitImages& visit, const DataRequest& request,
                      ImageSink& sink, Catalogue& catalogue);

}  // namespace ddpm
