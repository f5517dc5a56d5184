// Sampling any number of images from a model. docs/sampling.md says what each option does.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/data/condition_source.h"
#include "models/job/job.h"
#include "models/model.h"

namespace ddpm {

// An image file, a folder of them, or an .npy. With an `array`, the path only names it in messages.
struct ImageInput {
  std::filesystem::path path;
  std::optional<Images> array = std::nullopt;
};

// Absent means "as the model says", or else the usual. Later releases add fields, so set them by
// name.
struct SampleRequest {
  std::optional<int64_t> count = {}, batch = {};
  uint64_t seed = 0;
  std::optional<ImageShape> size = {};  // its channels are not read

  std::optional<SamplerKind> sampler = {};
  std::optional<int> steps = {};
  std::optional<Spacing> spacing = {};
  std::optional<Variance> variance = {};
  std::optional<Clip> clip = {};
  std::optional<double> eta = {}, threshold = {}, threshold_max = {};

  std::optional<std::string> label = {};
  bool each_label = false;
  std::optional<double> guidance = {};
  std::optional<bool> every_row_a_class = {};

  std::optional<ImageInput> init_noise = {}, image = {}, mask = {};
  std::optional<double> strength = {};
  std::optional<int> resample = {}, jump = {};
  std::vector<ImageInput> interpolate = std::vector<ImageInput>();  // two ends, or none
  std::optional<std::string> trajectory = {};                       // a .png or a .gif to write
  bool latents = false;  // of a latent model: give those, and not the pictures that they decode to

  ConditionSource condition = ConditionSource();  // one result for each of its images
  // By the names of the model's columns, in their own units: one for all results, or one for each.
  using Values = std::map<std::string, std::vector<double>>;
  Values condition_values = Values();

  bool chooses_a_sampler() const {
    return sampler || steps || spacing || eta || clip || threshold || threshold_max || guidance;
  }
};

// The images are in the data's units, neither clamped nor rounded. Of several ranks, only rank 0
// gets them.
Images sample(const Model& model, const SampleRequest& request = SampleRequest(),
              const Job& job = Job());

}  // namespace ddpm
