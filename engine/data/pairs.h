// Finding each image's partner in a second set.
#pragma once

#include "engine/data/source.h"

namespace ddpm {

struct PairedSet {
  const DataRequest& request;
  const std::vector<Original>& originals;
  int64_t count;  // of its images
};

// For each image of the data, the place of its condition. It refuses an image of either set that
// has no partner, and partners whose proportions differ, since their crops would not line up.
std::vector<int32_t> find_partners(const PairedSet& data, const PairedSet& condition);

}  // namespace ddpm
