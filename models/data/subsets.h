// Taking some of the images, and giving samples the labels of those they are compared with.
#pragma once

#include <vector>

#include "engine/data/dataset.h"
#include "models/job/job.h"

namespace ddpm {

// "all", "train" or "test".
Dataset choose_split(const Data& data, const std::string& name);

// `count` images, or all if there are fewer, as `pick` says: "first", "even" or "random". They stay
// in the data's order. A notice tells if they miss a class.
Dataset pick_images(const Dataset& images, int64_t count, const std::string& pick, uint64_t seed,
                    const Job& job);

// The classes take turns to give an image, so that even a small one is seen. A round that is not
// whole is spread over them, and so are the images of data without labels.
Dataset from_each_class(const Dataset& images, int64_t count);

Dataset select_where(const Dataset& images, const std::vector<bool>& flags, bool wanted);

// How many of the images have each label, of `classes`.
std::vector<int64_t> label_counts(const Dataset& images, int classes);

// `count` labels, each as often as its share of `counts` asks, give or take one.
std::vector<int32_t> labels_in_shares(const std::vector<int64_t>& counts, int64_t count);

}  // namespace ddpm
