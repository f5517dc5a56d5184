// Choosing the two sides of a comparison so that they are alike in all but their origin.
#pragma once

#include <vector>

#include "engine/data/dataset.h"

namespace ddpm {

// `count` images, or all if there are fewer. They stay in the data's order.
Dataset random_part(const Dataset& images, int64_t count, uint64_t seed);

// How many of the images have each label, of `classes`.
std::vector<int64_t> label_counts(const Dataset& images, int classes);

// `count` labels, each as often as its share of `counts` asks, give or take one.
std::vector<int32_t> labels_in_shares(const std::vector<int64_t>& counts, int64_t count);

}  // namespace ddpm
