// Drawing any number of images from a model folder into files.
#pragma once

#include "apps/common/device_flags.h"
#include "engine/image_shape.h"

namespace ddpm {

// Absent means "as the folder says", or else the usual.
struct SampleRequest {
  std::string model, out;
  DeviceFlags device;
  uint64_t seed = 0;
  std::optional<int64_t> count, batch;
  std::optional<int> steps;
  std::optional<std::string> sampler, variance, spacing, clip, size;
  std::optional<double> eta, threshold, threshold_max;
  std::optional<std::string> label;
  bool each_label = false;
  std::optional<bool> every_row_a_class;
  std::optional<double> guidance, strength;
  std::optional<std::string> init_noise, image, mask, trajectory;
  std::vector<std::string> interpolate;  // two files, or none
};

struct SampleSummary {
  int64_t count;
  ImageShape shape;
  std::string sampler;
  int steps;
};

SampleSummary sample(const SampleRequest& request, const Job& job);

}  // namespace ddpm
