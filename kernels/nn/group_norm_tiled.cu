// GroupNorm's forward pass in one reading of x. See group_norm_tiling.h for the geometry.
#include <cmath>

#include "kernels/core/math.h"
#include "kernels/nn/group_norm_tiling.h"

namespace ddpm::kernels {
namespace {

enum ForwardCoefficient { kGain, kOffset, kShift, kPivot, kMiddle };

template <class T, Stage kStage>
struct TiledForward : GroupNorm {
  static constexpr bool kKept = kStage == Stage::whole;
  static constexpr int kAhead = kKept ? 1 : 8 / sizeof(T);
  static constexpr int kResidentThreads = kKept ? 768 : 512;
  Tiling tiling;

  DDPM_BOTH void operator()(const Block& block) const {
    const Tile tile(block, shape, tiling);
    block.phase([&](int thread) {
      if constexpr (kKept) start_copies(tile, thread);
      // These arrive while the tile does, so that nothing later waits for memory.
      if constexpr (kStage != Stage::sum_chunks) read_channels(tile, thread);
      if constexpr (kStage != Stage::finish_chunks) sum_pixels(tile, thread);
    });
    tile.collect_sums<kStage>(workspace);
    if constexpr (kStage != Stage::sum_chunks) {
      tile.each_channel([&](int c) { find_channel_moments(tile, c); });
      tile.each_channel([&](int c) { find_coefficients(tile, c); });
      block.phase([&](int thread) { write_pixels(tile, thread); });
    }
  }

  // The image's first pixel, at a channel of the slab.
  DDPM_BOTH const T* column(const Tile& tile, int c) const {
    const int channel = tile.first_channel + c;
    return static_cast<const T*>(x[shape.source_of(channel)]) +
           shape.in_source(tile.first_row(), channel);
  }

  // Calls `use(p, x)` for each of a thread's pixels, from the tile if it is kept.
  template <class Use>
  DDPM_BOTH void each_x(const Tile& tile, int thread, Use&& use) const {
    const int c = tile.channel_of(thread);
    const T* from = kKept ? tile.kept<T>() + c : column(tile, c);
    const int stride = kKept ? tiling.slab : shape.width_at(tile.first_channel + c);
    tile.each_pixel<kAhead>(
        thread, [&](int p) { return fetch<kPack>(from + p * stride); },
        [&](int p, const Stored<T, kPack>& stored) { use(p, widen(stored)); });
  }

  DDPM_BOTH void start_copies(const Tile& tile, int thread) const {
    const int c = tile.channel_of(thread), stride = shape.width_at(tile.first_channel + c);
    tile.start_copies(thread, tile.kept<T>() + c, column(tile, c), stride);
  }

  DDPM_BOTH void read_channels(const Tile& tile, int thread) const {
    DDPM_STAY_A_LOOP
    for (int c = thread; c < tiling.slab; c += tile.block.threads) {
      tile.coefficients(kGain)[c] = gain(tile.image, tile.first_channel + c);
      tile.coefficients(kOffset)[c] = bias(tile.image, tile.first_channel + c);
      tile.coefficients(kShift)[c] = shift.at(tile.image, tile.first_channel + c);
      tile.coefficients(kPivot)[c] = static_cast<float>(*column(tile, c));
    }
  }

  // Σ d and Σ d², where d is the distance from the channel's first pixel. Summing x² itself
  // would lose the variance to a large mean.
  DDPM_BOTH void sum_pixels(const Tile& tile, int thread) const {
    const Pack<kPack> pivot = load<kPack>(column(tile, tile.channel_of(thread)));
    if constexpr (kKept) finish_copies();
    Pack<kPack> sum{}, squares{};
    each_x(tile, thread, [&](int, const Pack<kPack>& xs) {
      DDPM_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float distance = xs[i] - pivot[i];
        sum[i] += distance;
        squares[i] += distance * distance;
      }
    });
    store(tile.thread_sums(0) + thread * kPack, sum);
    store(tile.thread_sums(1) + thread * kPack, squares);
  }

  // Replaces the two sums by the channel's mean and its variance.
  DDPM_BOTH void find_channel_moments(const Tile& tile, int c) const {
    const float distance = tile.channel_sums(0)[c] / shape.pixels;
    const float variance = tile.channel_sums(1)[c] / shape.pixels - distance * distance;
    tile.channel_sums(0)[c] = tile.coefficients(kPivot)[c] + distance;
    tile.channel_sums(1)[c] = greater(variance, 0.0F);
  }

  // The whole normalisation becomes z = a·(x − center) + b. Only differences are multiplied by
  // 1/σ, which is huge for a flat group, so nothing large has to cancel afterwards.
  DDPM_BOTH void find_coefficients(const Tile& tile, int c) const {
    const float *means = tile.channel_sums(0), *variances = tile.channel_sums(1),
                *shifts = tile.coefficients(kShift);
    const auto above = [&](int other) {
      return (means[other] - means[c]) + (shifts[other] - shifts[c]);
    };
    const float to_center = tile.over_group(c, above);
    const float variance = tile.over_group(c, [&](int other) {
      return variances[other] + (above(other) - to_center) * (above(other) - to_center);
    });
    const float inverse_sigma = 1 / sqrtf(variance + epsilon), center = means[c] + to_center;
    tile.coefficients(kGain)[c] *= inverse_sigma;
    tile.coefficients(kMiddle)[c] = center;
    if (tile.chunk != 0) return;
    statistics[int64_t{tile.image} * shape.channels + tile.first_channel + c] = {
        center, inverse_sigma, (means[c] - center) * inverse_sigma};
  }

  DDPM_BOTH void write_pixels(const Tile& tile, int thread) const {
    const int c = tile.channel_of(thread), channel = tile.first_channel + c;
    T* to = static_cast<T*>(y) + tile.first_row() * shape.channels + channel;
    const Pack<kPack> a = load<kPack>(tile.coefficients(kGain) + c);
    const Pack<kPack> b = load<kPack>(tile.coefficients(kOffset) + c);
    const Pack<kPack> center = load<kPack>(tile.coefficients(kMiddle) + c);
    const Random random = dropout.threshold != 0 ? dropout.key.of_image(tile.image) : Random{};
    each_x(tile, thread, [&](int p, const Pack<kPack>& xs) {
      Pack<kPack> z = pack_of<kPack>([&](int i) { return a[i] * (xs[i] - center[i]) + b[i]; });
      if (silu) z = pack_of<kPack>([&](int i) { return silu_of(z[i]); });
      if (dropout.threshold != 0) {
        const Pack<kPack> kept = dropout.factors<kPack>(random, p * shape.channels + channel);
        z = pack_of<kPack>([&](int i) { return z[i] * kept[i]; });
        if (mask) mask[shape.mask_at(tile.image, channel) + p] = Dropout::kept_bits(kept);
      }
      store(to + p * shape.channels, z);
    });
  }
};

}  // namespace

void group_norm_tiled(Device& device, const GroupNorm& args, const Tiling& tiling) {
  run_stages<TiledForward>(device, args, tiling);
}

}  // namespace ddpm::kernels
