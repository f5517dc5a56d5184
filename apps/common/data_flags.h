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
  std::optional<std::string> path, size, layout, range, label_column;
  std::optional<int64_t> channels, rules;
  Path leave_out = Path();
  bool use_cache = true;
};

// `wanted` gives whatever the flags leave open; its zeros are left to the data.
DataRequest data_request(const DataFlags& flags, ImageShape wanted = {});
Data load_data(const DataFlags& flags, ImageShape wanted, const Job& job);

// "all", "train" or "test".
Dataset choose_split(const Data& data, const std::string& name);

// --count images, as --pick says: "first", "even" or "random". They stay in the data's order. A
// notice tells if they miss a class.
Dataset pick_images(const Dataset& images, int64_t count, const std::string& pick, uint64_t seed,
                    const Job& job);

}  // namespace ddpm
