// The images and numbers that samples are conditioned on.
#pragma once

#include <optional>

#include "models/model_spec.h"
#include "models/sampling/sample.h"

namespace ddpm {

struct GivenConditions {
  std::optional<Dataset> images = std::nullopt;  // in the model's units
  // Standard values: one row for all samples, one for each, or none.
  std::vector<float> numbers = std::vector<float>();

  // Those of some data that is in the model's units.
  static GivenConditions of(const Dataset& data);
  bool any() const { return images || !numbers.empty(); }
  int64_t image_count() const { return images ? images->count() : 0; }
};

GivenConditions read_given_conditions(const SampleRequest& request, const ModelSpec& spec,
                                      ImageShape shape, const Job& job);

// A sample's channels of the network's input, from its image there and its row of numbers. Either
// may be empty, for one that is dropped.
void append_condition(const Conditions& conditions, int64_t pixels, std::span<const float> image,
                      std::span<const float> numbers, std::vector<float>& to);

}  // namespace ddpm
