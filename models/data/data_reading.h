// How a model's data was read, and reading other data in the same way.
#pragma once

#include <optional>
#include <string>

#include "engine/data/dataset.h"
#include "models/data/condition_source.h"

namespace ddpm {

// What a DataRequest chooses besides the shape. Absent means "as the data says".
struct DataReading {
  std::optional<std::string> range, layout, label_column;
  std::optional<int> rules;
  // The numbers that the range is meant for: "u8", "u16" or "f32", which stands for all others.
  // Empty if that is not known.
  std::string numbers = std::string();
};

// The shape and type that the images would get, or nothing if they are refused. It decodes none.
std::optional<std::pair<ImageShape, DType>> peek_at_data(DataRequest request);

// With a range that was told from the values spelled out, since other values would tell another.
DataReading reading_of(const Data& data);
DataReading reading_of(const Dataset& all);

// Whether a model's range is meant for this data. That of 12-bit scans is not for 8-bit pictures.
bool range_suits(const DataReading& model, const DataRequest& request);

// How a condition is read: as `given` says, and then as `like` has to say about these images.
DataRequest condition_request(const ConditionSource& given, const DataReading& like);

// `given` comes first, and then what the model's reading has to say about this data.
DataRequest request_like(DataRequest request, const DataReading& given, const DataReading& model);
// With the model's label column, unless one is given or the data lacks it.
Data load_with_label_column(const DataRequest& request, const DataReading& model);

// The kind of numbers that the data stores, as in a DataReading.
std::string numbers_in(DataRequest request);

}  // namespace ddpm
