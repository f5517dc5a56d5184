#include "models/autoencoder/latent_data.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/data/cached_floats.h"
#include "engine/describe_bytes.h"
#include "engine/io/images.h"
#include "kernels/core/option_name.h"
#include "kernels/cpu/host_limits.h"
#include "models/autoencoder/coder.h"

namespace ddpm {
namespace {

constexpr int64_t kImagesInAPart = 128;  // an interruption loses at most so many
constexpr int64_t kValuesBetweenLooks = 1 << 17;

class DataEncoder {
 public:
  DataEncoder(std::shared_ptr<const Autoencoder> autoencoder, ImageShape picture, const Job& job)
      : autoencoder_(std::move(autoencoder)),
        latent_(autoencoder_->config().latent_shape(picture)),
        job_(job) {}

  // Each pixel's means and then its deviations. `on_images` hears how many are done.
  std::vector<float> moments_of(const Dataset& part, bool is_mirrored,
                                const std::function<void(int64_t)>& on_images) {
    const Device& device = *current_device();
    std::string units;
    for (const Statistics& channel : part.units)
      units += fmt::format(" {} {}", channel.mean, channel.deviation);
    const CachedFloats cache = {
        part.fingerprint(),
        fmt::format("latents {} {} {} {}{}", autoencoder_->digest(), is_mirrored, device.is_cuda(),
                    static_cast<int>(device.precision), units)};
    const bool may_cache = !part.request || part.request->use_cache;
    std::vector<float> moments = may_cache ? cache.read() : std::vector<float>();
    if (std::ssize(moments) == part.count() * 2 * latent_.values()) return moments;

    if (!coder_) coder_.emplace(autoencoder_, Coder::Direction::encode, part.shape, kImagesInAPart);
    moments.clear();
    const int64_t at_once =
        round_up(ceil_div(kValuesBetweenLooks, part.shape.values()), coder_->batch());
    for (int64_t first = 0; first < part.count(); first += at_once) {
      on_images(first);
      const std::vector<float> pictures =
          part.floats(first, std::min(at_once, part.count() - first));
      const std::vector<float> some =
          (*coder_)(is_mirrored ? mirrored(pictures, part.shape) : pictures);
      moments.insert(moments.end(), some.begin(), some.end());
    }
    try {
      if (may_cache) cache.write(moments);
    } catch (const std::exception& error) {
      if (!std::exchange(has_warned_, true))
        job_.notice(fmt::format("warning: {}; the latents are not kept", error.what()));
    }
    return moments;
  }

 private:
  std::shared_ptr<const Autoencoder> autoencoder_;
  ImageShape latent_;
  const Job& job_;
  std::optional<Coder> coder_;
  bool has_warned_ = false;
};

// Each image gets `planes` of each view: its means, and then its deviations. A condition gets
// means. NOLINTNEXTLINE(misc-no-recursion): a condition has none of its own
Dataset encode(const std::shared_ptr<const Autoencoder>& autoencoder, const Dataset& pictures,
               int views, int planes, const Job& job) {
  const ImageShape latent = autoencoder->config().latent_shape(pictures.shape);
  const ImageShape stored = {views * planes * latent.height, latent.width, latent.channels};
  const int64_t count = pictures.count(), values = latent.values(), channels = latent.channels;
  const size_t bytes = count * stored.values() * sizeof(float);
  const size_t available = cpu::available_memory() / job.group.local_size();
  DDPM_REQUIRE_OPTIONS(bytes <= available,
                       "the latents of this data take {} of the host's memory, and {} is free: use "
                       "fewer images, a smaller `size` or `flip = false`",
                       describe_bytes(static_cast<double>(bytes)),
                       describe_bytes(static_cast<double>(available)));
  std::vector<std::byte> all(bytes);

  DataEncoder encoder(autoencoder, pictures.shape, job);
  const int64_t parts = ceil_div(count, kImagesInAPart);
  int64_t done = 0;
  for (int64_t turn = 0; turn < parts; ++turn) {
    // Each rank starts elsewhere, and later finds the others' parts in the cache.
    const int64_t first =
        (turn + parts * job.group.rank() / job.group.size()) % parts * kImagesInAPart;
    std::vector<int32_t> positions(std::min(kImagesInAPart, count - first));
    std::iota(positions.begin(), positions.end(), first);
    Dataset part = pictures.select(positions);
    part.labels.clear();  // the latents do not depend on them
    part.class_names.clear();
    part.columns.clear();
    part.numbers.clear();
    part.condition = nullptr;
    for (int view = 0; view < views; ++view, done += part.count()) {
      const std::vector<float> moments = encoder.moments_of(part, view == 1, [&](int64_t more) {
        job.counting("encoding")(done + more, views * count);
      });
      for (int64_t pixel = 0; pixel < part.count() * values / channels; ++pixel) {
        const int64_t image = first + pixel * channels / values, place = pixel * channels % values;
        for (int plane = 0; plane < planes; ++plane) {
          const int64_t to = ((image * views + view) * planes + plane) * values + place;
          std::memcpy(&all[to * sizeof(float)], &moments[(2 * pixel + plane) * channels],
                      channels * sizeof(float));
        }
      }
    }
  }
  job.counting("encoding")(done, done);
  Dataset latents(stored, DType::f32, std::move(all));
  latents.labels = pictures.labels;
  latents.class_names = pictures.class_names;
  latents.columns = pictures.columns;
  latents.numbers = pictures.numbers;
  if (pictures.condition)
    latents.condition =
        std::make_shared<Dataset>(encode(autoencoder, *pictures.condition, views, 1, job));
  return latents;
}

}  // namespace

ImageShape stored_latent_shape(ImageShape latent, int views) {
  return {2 * views * latent.height, latent.width, latent.channels};
}

Dataset encode_for_training(const std::shared_ptr<const Autoencoder>& autoencoder,
                            const Dataset& pictures, int views, const Job& job) {
  return encode(autoencoder, pictures, views, 2, job);
}

Dataset encode_means(const std::shared_ptr<const Autoencoder>& autoencoder, const Dataset& pictures,
                     const Job& job) {
  return encode(autoencoder, pictures, 1, 1, job);
}

}  // namespace ddpm
