// Reading the data that a user names: as they say, or else as a model's own was read.
#pragma once

#include <optional>
#include <string>

#include "models/data/training_record.h"

namespace ddpm {

// "32" or "24x40", into a shape without channels.
ImageShape parse_size(const std::string& text);

// What a user has said of the data. The members mean what those of a DataRequest do.
struct DataSource {
  std::optional<std::string> path, size, layout, range, label_column;
  std::optional<int> channels, rules;
  std::optional<GivenArrays> arrays = std::nullopt;
  Path leave_out = Path();
  bool use_cache = true;
  std::string option_prefix = "data_";
  ConditionSource condition = ConditionSource();
  std::optional<std::vector<std::string>> columns = std::nullopt;
};

// `wanted` gives whatever the source leaves open; its zeros are left to the data.
DataRequest data_request(const DataSource& source, ImageShape wanted = {});

Data read_data(const DataSource& source, const Job& job, ImageShape wanted = {},
               const TrainingRecord& model = TrainingRecord());

// The conditions to sample from, at this size.
Dataset read_conditions_to_sample(const ConditionSource& source, ImageShape shape,
                                  const DataReading& model, const Job& job);

// Images that a model has sampled. They leave nothing in the cache.
Dataset read_samples(DataSource source, const Job& job);

}  // namespace ddpm
