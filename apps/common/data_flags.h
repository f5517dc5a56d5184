// The data that --data and its flags ask for.
#pragma once

#include <optional>
#include <string>

#include "apps/common/job.h"
#include "engine/data/dataset.h"

namespace ddpm {

// "32" or "24x40", into a shape without channels.
ImageShape parse_size(const std::string& text);

struct DataFlags {
  std::optional<std::string> path, size, layout, range;
  std::optional<int64_t> channels;
};

// `wanted` gives whatever the flags leave open; its zeros are left to the data.
Data load_data(const DataFlags& flags, ImageShape wanted, const Job& job);

// "all", "train" or "test". By default the test split, where there is one.
Dataset choose_split(const Data& data, const std::optional<std::string>& split);

}  // namespace ddpm
