// Drawing any number of images from a model folder into files.
#pragma once

#include <span>
#include "apps/common/device_flags.h"

#include "engine/image_shape.h"
#include "models/pipeline_folder.h"

namespace ddpm {

// Absent means "as the folder says", or else the usual.
struct SampleRequest {
  std::string model, out;
  DeviceFlags device;
  uint64_t seed = 0;
  std::optional<int64_t> count, batch;
  std::optional<int> steps, resample, jump;
  std::optional<std::string> sampler, variance, spacing, clip, size, weights;
  std::optional<double> eta, threshold, threshold_max;
  std::optional<std::string> label;
  bool each_label = false;
  std::optional<bool> every_row_a_class;
  std::optional<double> guidance, strength;
  std::optional<std::string> init_noise, image, mask, trajectory;
  std::vector<std::string> interpolate;  // two files, or none

  bool chooses_a_sampler() const {
    return sampler || steps || spacing || eta || clip || threshold || threshold_max || guidance;
  }
};

struct SampleSummary {
  int64_t count;
  ImageShape shape;
  std::string sampler, spacing;
  int steps;
};

// Every rank is called in each round, with its own images of it, which may be none. The rounds, and
// within them the ranks, are in the images' order.
using TakeImages = std::function<void(std::span<const float>)>;

PipelineFolder open_model(const std::string& name, const std::optional<std::string>& weights,
                          const Job& job);

// To `out`, unless that is empty, and to `take`, if there is one. It opens the request's device.
SampleSummary sample(const SampleRequest& request, PipelineFolder& folder, const Job& job,
                     const TakeImages& take = nullptr);

struct SamplePlan;
// The drawing alone, on the current device. Returns the number of steps.
int draw_samples(const SampleRequest& request, const SamplePlan& plan, const ModelSpec& spec,
                 PipelineFolder& folder, const Job& job, const TakeImages& take);

}  // namespace ddpm
