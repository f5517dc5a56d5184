#include "models/quality/features.h"

#include <algorithm>

#include "engine/autograd.h"
#include "engine/data/cached_floats.h"
#include "engine/data/digest.h"
#include "engine/data/parallel.h"
#include "engine/io/crc.h"
#include "engine/io/grid.h"
#include "engine/io/state_dict.h"
#include "kernels/cluster/shared_failure.h"
#include "kernels/core/check.h"
#include "kernels/core/portable.h"
#include "models/quality/bicubic.h"

namespace ddpm {
namespace {

constexpr int kSeen = Dinov2Config::kSide;
constexpr int64_t kSeenValues = int64_t{kSeen} * kSeen * 3;

// As dgm-eval: 8-bit RGB, resized with no crop, and normalised by ImageNet's statistics.
void prepare_image(std::span<const float> image, ImageShape shape, float* prepared) {
  constexpr float kMean[] = {0.485F, 0.456F, 0.406F}, kDeviation[] = {0.229F, 0.224F, 0.225F};
  std::vector<uint8_t> pixels(image.size());
  std::transform(image.begin(), image.end(), pixels.begin(), to_pixel);
  pixels = pillow_bicubic(pixels, shape, kSeen);
  const int64_t channel_step = shape.channels == 3 ? 1 : 0;
  for (int64_t p = 0; p < kSeenValues / 3; ++p) {
    for (int c = 0; c < 3; ++c) {
      const float value = pixels[p * shape.channels + c * channel_step];
      prepared[3 * p + c] = (value / 255 - kMean[c]) / kDeviation[c];
    }
  }
}

std::string checksum_of(const std::vector<float>& values) {
  return std::to_string(crc_of(std::as_bytes(std::span(values))));
}

}  // namespace

int64_t usual_distance_count() { return current_device()->is_cuda() ? 10'000 : 1000; }

int usual_feature_batch() {
  return current_device()->is_cuda() ? 64 : std::min(4 * current_device()->threads, 64);
}

void check_feature_channels(int channels) {
  DDPM_REQUIRE(channels == 1 || channels == 3,
               "DINOv2 takes grey or RGB images, and these have {} channels", channels);
}

void warn_of_few_images(int64_t real, int64_t drawn, int width, const OnNotice& on_notice) {
  if (std::min(real, drawn) >= width) return;
  on_notice(
      fmt::format("warning: {} images are fewer than the {} features, so their covariance is "
                  "singular and the distance far too high",
                  std::min(real, drawn), width));
}

FeatureTaker::FeatureTaker(const Dinov2Config& config, int batch)
    : images_(Tensor::empty({batch, kSeen, kSeen, 3})),
      program_([&] {
        const NoGrad no_grad;
        features_ = Dinov2(parameters_, config)(images_).keep();
      }),
      identity_(fmt::format(
          "1 {} {} {}", config.heads, config.epsilon,
          current_device()->is_cuda() && current_device()->precision != Precision::fp32)) {
  program_.prepare();
}

void FeatureTaker::load(const Dinov2Folder& folder) {
  const std::vector<float> weights = folder.weights_for(parameters_);
  parameters_.assign(weights);
  identity_ += fmt::format(" {} {}", weights.size(), checksum_of(weights));
}

std::vector<float> FeatureTaker::rows_of(ImageShape shape, std::span<const float> images) {
  check_feature_channels(shape.channels);
  const int64_t values = shape.values(), count = std::ssize(images) / values;
  std::vector<float> own, prepared(images_.count());
  for (int64_t first = 0; first < count; first += images_.dim(0)) {
    const int64_t taken = std::min(images_.dim(0), count - first);
    for_each_in_parallel(taken, current_device()->threads, [&](int64_t n) {
      prepare_image(images.subspan((first + n) * values, values), shape,
                    &prepared[n * kSeenValues]);
    });
    images_.upload(prepared.data());
    program_.run();
    const std::vector<float> rows = features_.to_vector();
    own.insert(own.end(), rows.begin(), rows.begin() + taken * features_.dim(1));
  }
  DDPM_REQUIRE(all_finite(own), "DINOv2 gave features that are not finite");
  return own;
}

void FeatureTaker::append(Features& features, ImageShape shape, std::span<const float> images,
                          ProcessGroup& group) {
  std::vector<float> own;
  share_failure(group, [&] { own = rows_of(shape, images); });
  const std::vector<float> all = gather_values(group, own);
  features.values.insert(features.values.end(), all.begin(), all.end());
}

Features FeatureTaker::of(const Dataset& images, ProcessGroup& group,
                          const OnProgress& on_progress) {
  Features features = none();
  const int64_t batch = group.maximum(images_.dim(0)), count = images.count();
  for (int64_t done = 0; done < count;) {
    const int64_t first = std::min(done + batch * group.rank(), count);
    std::vector<float> own;
    share_failure(group, [&] { own = images.floats(first, std::min(batch, count - first)); });
    append(features, images.shape, own, group);
    done = std::min(done + batch * group.size(), count);
    on_progress(done, count);
  }
  return features;
}

Features FeatureTaker::cached(const Dataset& images, ProcessGroup& group,
                              const OnProgress& on_progress, const OnNotice& on_notice) {
  const CachedFloats cache = {images.fingerprint(), identity_};
  const bool is_first = group.rank() == 0;
  Features features = none();
  if (is_first) features.values = cache.read();
  if (group.maximum(features.count()) == images.count()) return features;
  features = of(images, group, on_progress);
  try {
    if (is_first) cache.write(features.values);
  } catch (const std::exception& error) {
    on_notice(fmt::format("warning: {}; the data's features are not kept", error.what()));
  }
  return features;
}

}  // namespace ddpm
