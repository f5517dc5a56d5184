// What a request to sample comes to, once the folder's defaults and the input files are read.
#pragma once

#include "engine/io/images.h"
#include "models/model_spec.h"
#include "models/sampling/given_conditions.h"
#include "models/sampling/given_images.h"
#include "models/sampling/sample.h"

namespace ddpm {

struct SamplePlan {
  SamplerOptions options;
  ImageShape shape, network_shape;  // of the pictures, and of their latents or else the same
  int64_t count;
  std::vector<int32_t> labels = std::vector<int32_t>(1);  // taken in turn
  int grid_columns = 0;
  std::vector<float> given_noise;  // starting points, or none
  std::vector<float> ends;         // the two images to interpolate between, or none
  GivenImages given = GivenImages();
  int uses_in_a_row = 1;  // of each given image or noise, where it serves every label
  std::optional<int64_t> batch = std::nullopt;
  std::optional<std::string> trajectory = std::nullopt;
  bool gives_latents = false;
  GivenConditions conditions = GivenConditions();  // taken as given images are

  ImageShape output_shape() const { return gives_latents ? network_shape : shape; }
  int label_of(int64_t index) const { return labels[index % std::ssize(labels)]; }
  std::vector<int32_t> labels_from(int64_t first, int images) const {
    std::vector<int32_t> of_batch(images);
    for (int n = 0; n < images; ++n) of_batch[n] = label_of(first + n);
    return of_batch;
  }
  // Which of `given_count` images or noises the image with this index starts from.
  int64_t start_of(int64_t index, int64_t given_count) const {
    return index / uses_in_a_row % given_count;
  }
  // If the conditions came from files: that of this image's, less its ending. Several results of
  // one file are numbered.
  std::string name_of(int64_t index) const;
};

// Refuses options that cannot go together. With `data`, which is in the model's units, sample i
// gets the conditions of its image i.
SamplePlan plan_sampling(const SampleRequest& request, ModelSpec spec, const Job& job,
                         const Dataset* data = nullptr);

}  // namespace ddpm
