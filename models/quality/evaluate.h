// Scoring a model, or any tool's samples, against data. docs/sampling.md explains the figures.
#pragma once

#include "models/diffusion/likelihood.h"
#include "models/quality/distances.h"
#include "models/sampling/sample.h"

namespace ddpm {

// Later releases add fields, so set them by name.
struct EvalRequest {
  Metric metric = Metric::loss;  // of `evaluate`
  // "all", "train" or "test". Default: what the model was not trained on; for distances, all.
  std::optional<std::string> split = {};
  std::optional<int64_t> count = {}, batch = {};
  std::string pick = "random";  // which images `count` takes; or "first" or "even"
  uint64_t seed = 0;
  std::optional<Variance> variance = {};  // of the bound, or of the ddpm sampler
  std::optional<bool> every_row_a_class = {};

  // These are for distances.
  std::string features = kUsualFeatures;
  SampleRequest sampling = SampleRequest();  // only its choices of a sampler are read
};

// Which images a score is of.
struct ScoredPart {
  std::string split;
  int64_t split_count = 0;  // of which the request's count may take fewer
  // Of those taken. Absent where none is known to be, but the model's record has gaps.
  std::optional<int64_t> trained_on = std::nullopt;
};

struct Evaluation {
  Score score;
  Variance variance;
  int64_t count;
  ScoredPart part;
};

// The loss, or the bound. The bound needs a model in fp32: 16 bits add about 0.025 to it.
Evaluation evaluate(const Model& model, const Data& data,
                    const EvalRequest& request = EvalRequest(), const Job& job = Job());

struct Comparison {
  // Only rank 0 gets these.
  double frechet = 0, kernel = 0;
  PrecisionAndRecall coverage = PrecisionAndRecall();

  int64_t count = 0, data_count = 0;
  ScoredPart part = ScoredPart();
  std::optional<SamplerOptions> sampling = {};  // of a model's samples
};

// The distances of samples from the data, in DINOv2's features. The data should have their size,
// since another size alone would set the two apart.
Comparison compare_samples(const Model& model, const Data& data,
                           const EvalRequest& request = EvalRequest(), const Job& job = Job());
Comparison compare_samples(const Dataset& samples, const Data& data,
                           const EvalRequest& request = EvalRequest(), const Job& job = Job());

// Of images against their targets. Pictures are clamped, and count from 0 for black to 1 for white.
struct ImageErrors {
  // In decibels, from the mean squared error of all images. For data in its own units it is the
  // mean over the channels, each with its targets' range as the peak.
  double psnr = 0;
  double mae = 0;  // the mean absolute error
  std::vector<double> mae_by_channel = std::vector<double>();
};

// Only rank 0 gets the errors.
struct TargetErrors {
  ImageErrors samples = ImageErrors();
  // Of the condition itself, if it shows the same quantities as its target, or that in grey.
  std::optional<ImageErrors> condition = std::nullopt;
  int64_t count = 0;
  ScoredPart part = ScoredPart();
  SamplerOptions sampling = SamplerOptions();
};

// Draws one sample from each image's conditions, and compares it with that image.
TargetErrors compare_with_targets(const Model& model, const Data& data,
                                  const EvalRequest& request = EvalRequest(),
                                  const Job& job = Job());

// A sample, and the training image that is nearest to it, or to its mirror image.
struct NearestImage {
  int64_t sample, image;  // their places among the samples, and among the images compared
  // Their distance, over that of the image from the other training images nearest to it. It is the
  // geometric mean of that ratio in the features and in the pixels.
  double ratio;
};

// Below this ratio, a sample is a copy. docs/sampling.md says how it was chosen.
constexpr double kCopyRatio = 0.5;

// Only rank 0 gets them.
struct Copies {
  std::vector<NearestImage> nearest;  // for each sample, from the lowest ratio up
  int64_t copies = 0, data_count = 0;
  ScoredPart part = ScoredPart();
  Images closest = Images();  // of the first few of them, the sample and then the image
};

// Whether samples repeat the training images, in the features of `compare_samples`. The request's
// count is that of the samples, and its split is "train" by default.
Copies find_copies(const Model& model, const Data& data, const EvalRequest& request = EvalRequest(),
                   const Job& job = Job());
Copies find_copies(const Dataset& samples, const Data& data,
                   const EvalRequest& request = EvalRequest(), const Job& job = Job());

}  // namespace ddpm
