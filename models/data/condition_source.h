// Where the images are that a model is conditioned on.
#pragma once

#include <optional>
#include <string>

#include "engine/data/dataset.h"

namespace ddpm {

// The members mean what those of a DataRequest do. Absent means "as the model's own were read".
struct ConditionSource {
  std::optional<std::string> path = std::nullopt, layout = std::nullopt, range = std::nullopt;
  std::optional<int> channels = std::nullopt;
  std::optional<GivenArrays> arrays = std::nullopt;
};

}  // namespace ddpm
