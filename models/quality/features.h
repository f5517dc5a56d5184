// From images to DINOv2's features, on the current device and over ranks.
#pragma once

#include <functional>
#include <span>

#include "engine/data/dataset.h"
#include "engine/program.h"
#include "kernels/cluster/process_group.h"
#include "models/quality/dinov2_folder.h"
#include "models/quality/distances.h"

namespace ddpm {

// Images a side, and images at once, on the current device.
int64_t usual_distance_count();
int usual_feature_batch();

// Refuses images that are neither grey nor RGB.
void check_feature_channels(int channels);
// Warns if either side has fewer images than there are features.
void warn_of_few_images(int64_t real, int64_t drawn, int width, const OnNotice& on_notice);

// It works in f32 under every precision, so that distances compare across devices.
class FeatureTaker {
 public:
  // Every rank calls it equally often. It may throw, to stop the work.
  using OnProgress = std::function<void(int64_t done, int64_t total)>;

  // It only plans: `load` brings the weights.
  FeatureTaker(const Dinov2Config& config, int batch);
  void load(const Dinov2Folder& folder);

  Features none() const { return {static_cast<int>(features_.dim(1))}; }

  // These are collective, and only rank 0 gets the features.
  // Adds those of each rank's own images, in the ranks' order. They are floats in [−1, 1].
  void append(Features& features, ImageShape shape, std::span<const float> images,
              ProcessGroup& group);
  Features of(const Dataset& images, ProcessGroup& group, const OnProgress& on_progress);
  // The same, kept in the cache for as long as the images and the network are the same. A cache
  // that cannot be written is only a warning.
  Features cached(const Dataset& images, ProcessGroup& group, const OnProgress& on_progress,
                  const OnNotice& on_notice);

 private:
  std::vector<float> rows_of(ImageShape shape, std::span<const float> images);

  Parameters parameters_;
  Tensor images_, features_;
  Program program_;
  std::string identity_;
};

}  // namespace ddpm
