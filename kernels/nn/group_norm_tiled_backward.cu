// GroupNorm's backward pass in one reading of x and dy. See group_norm_tiling.h for the geometry.
#include "kernels/core/math.h"
#include "kernels/nn/group_norm_tiling.h"

namespace ddpm::kernels {
namespace {

// What one thread needs to turn its eight channels of x and dy into x̂ and dz.
template <class T>
struct ChannelPack {
  const GroupNormBackward& args;
  int channel, stride;
  int64_t source_at;  // of the image's first pixel
  const T *x, *dy;
  Pack<kPack> center, inverse_sigma, gain, bias;
  Random random;

  DDPM_BOTH ChannelPack(const GroupNormBackward& all, const Tile& tile, int thread)
      : args(all),
        channel(tile.first_channel + tile.channel_of(thread)),
        stride(all.shape.width_at(channel)),
        source_at(all.shape.in_source(tile.first_row(), channel)),
        x(static_cast<const T*>(all.x[all.shape.source_of(channel)]) + source_at),
        dy(static_cast<const T*>(all.dy) + tile.first_row() * all.shape.channels + channel),
        random(all.dropout.threshold != 0 ? all.dropout.key.of_image(tile.image) : Random{}) {
    const auto* own = all.statistics + int64_t{tile.image} * all.shape.channels + channel;
    center = pack_of<kPack>([&](int i) { return own[i].center; });
    inverse_sigma = pack_of<kPack>([&](int i) { return own[i].inverse_sigma; });
    gain = pack_of<kPack>([&](int i) { return all.gain(tile.image, channel + i); });
    bias = pack_of<kPack>([&](int i) { return all.bias(tile.image, channel + i); });
  }

  DDPM_BOTH Pack<kPack> x_hat(const Pack<kPack>& xs) const {
    return pack_of<kPack>([&](int i) { return (xs[i] - center[i]) * inverse_sigma[i]; });
  }

  DDPM_BOTH Pack<kPack> dz(int pixel, const Pack<kPack>& x_hats, Pack<kPack> d) const {
    if (args.silu) {
      d = pack_of<kPack>([&](int i) { return d[i] * silu_slope(gain[i] * x_hats[i] + bias[i]); });
    }
    if (args.dropout.threshold != 0) {
      const auto kept = args.dropout.factors<kPack>(random, pixel * args.shape.channels + channel);
      d = pack_of<kPack>([&](int i) { return d[i] * kept[i]; });
    }
    return d;
  }
};

template <class T, Stage kStage>
struct TiledBackward : GroupNormBackward {
  static constexpr bool kKept = kStage == Stage::whole;
  Tiling tiling;

  // Of one pixel.
  struct Inputs {
    Stored<T, kPack> x, dy;
  };
  struct InputsAndAddends {
    Inputs inputs;
    Stored<T, kPack> first, second;
  };

  DDPM_BOTH void operator()(const Block& block) const {
    const Tile tile(block, shape, tiling);
    if constexpr (kStage != Stage::finish_chunks) {
      block.phase([&](int thread) { sum_pixels(tile, thread); });
    }
    tile.collect_sums<kStage>(workspace);
    if constexpr (kStage != Stage::sum_chunks) {
      tile.each_channel([&](int c) { find_group_means(tile, c); });
      block.phase([&](int thread) { write_pixels(tile, thread); });
      tile.fold_thread_sums(1);
      tile.each_channel([&](int c) {
        const int channel = tile.first_channel + c, row = tile.image * tiling.chunks + tile.chunk;
        dx_sums[shape.source_of(channel)][shape.in_source(row, channel)] = tile.over_threads(0, c);
      });
    }
  }

  // The tile keeps x (0) and dy (1), which becomes dz: SiLU′ and the mask are computed once.
  DDPM_BOTH T* kept(const Tile& tile, int which, int pixel, int thread) const {
    return tile.kept<T>() + (which * shape.pixels + pixel) * tiling.slab + tile.channel_of(thread);
  }

  DDPM_BOTH Inputs read(const Tile& tile, const ChannelPack<T>& own, int p, int thread) const {
    return {fetch<kPack>(kKept ? kept(tile, 0, p, thread) : own.x + p * own.stride),
            fetch<kPack>(kKept ? kept(tile, 1, p, thread) : own.dy + p * shape.channels)};
  }

  // Σ dz and Σ dz·x̂
  DDPM_BOTH void sum_pixels(const Tile& tile, int thread) const {
    const ChannelPack<T> own(*this, tile, thread);
    if constexpr (kKept) {
      tile.start_copies(thread, kept(tile, 0, 0, thread), own.x, own.stride);
      tile.start_copies(thread, kept(tile, 1, 0, thread), own.dy, shape.channels);
      finish_copies();
    }
    Pack<kPack> sum_dz{}, sum_dz_x_hat{};
    const auto read_inputs = [&](int p) { return read(tile, own, p, thread); };
    tile.each_pixel<kKept ? 1 : 8 / sizeof(T)>(thread, read_inputs, [&](int p, const Inputs& in) {
      const Pack<kPack> x_hat = own.x_hat(widen(in.x));
      const Pack<kPack> dz = own.dz(p, x_hat, widen(in.dy));
      if constexpr (kKept) store(kept(tile, 1, p, thread), dz);
      DDPM_UNROLL
      for (int i = 0; i < kPack; ++i) {
        sum_dz[i] += dz[i];
        sum_dz_x_hat[i] += dz[i] * x_hat[i];
      }
    });
    store(tile.thread_sums(0) + thread * kPack, sum_dz);
    store(tile.thread_sums(1) + thread * kPack, sum_dz_x_hat);
  }

  // ⟨gain·dz⟩ and ⟨gain·dz·x̂⟩
  DDPM_BOTH void find_group_means(const Tile& tile, int c) const {
    for (int which = 0; which < 2; ++which) {
      const float sum = tile.over_group(c, [&](int other) {
        return gain(tile.image, tile.first_channel + other) * tile.channel_sums(which)[other];
      });
      tile.coefficients(which)[c] = sum / shape.pixels;
    }
    if (tile.chunk != 0) return;
    write_channel_gradients(tile.image, tile.first_channel + c, tile.channel_sums(0)[c],
                            tile.channel_sums(1)[c], tile.coefficients(0)[c],
                            tile.coefficients(1)[c]);
  }

  DDPM_BOTH void write_pixels(const Tile& tile, int thread) const {
    const ChannelPack<T> own(*this, tile, thread);
    const int source = shape.source_of(own.channel);
    const Pack<kPack> mean_g = load<kPack>(tile.coefficients(0) + tile.channel_of(thread));
    const Pack<kPack> mean_g_x_hat = load<kPack>(tile.coefficients(1) + tile.channel_of(thread));
    const auto* first_addend = static_cast<const T*>(addends[source][0]);
    const auto* second_addend = static_cast<const T*>(addends[source][1]);
    Pack<kPack> sum_dx{};
    const auto read_ahead = [&](int p) {
      const int64_t at = own.source_at + p * own.stride;
      InputsAndAddends ahead{};
      if constexpr (!kKept) ahead.inputs = read(tile, own, p, thread);
      if (first_addend) ahead.first = fetch<kPack>(first_addend + at);
      if (second_addend) ahead.second = fetch<kPack>(second_addend + at);
      return ahead;
    };
    tile.each_pixel<(kKept ? 8 : 4) / sizeof(T)>(
        thread, read_ahead, [&](int p, const InputsAndAddends& ahead) {
          const Inputs in = kKept ? read(tile, own, p, thread) : ahead.inputs;
          const Pack<kPack> x_hat = own.x_hat(widen(in.x));
          const Pack<kPack> dz = kKept ? widen(in.dy) : own.dz(p, x_hat, widen(in.dy));
          const Pack<kPack> first = widen(ahead.first), second = widen(ahead.second);
          const Pack<kPack> out = pack_of<kPack>([&](int i) {
            const float centered = own.gain[i] * dz[i] - mean_g[i] - x_hat[i] * mean_g_x_hat[i];
            return centered * own.inverse_sigma[i] + first[i] + second[i];
          });
          store(static_cast<T*>(dx[source]) + own.source_at + p * own.stride, out);
          sum_dx = pack_of<kPack>([&](int i) { return sum_dx[i] + out[i]; });
        });
    store(tile.thread_sums(0) + thread * kPack, sum_dx);
  }
};

}  // namespace

void group_norm_backward_tiled(Device& device, const GroupNormBackward& args) {
  run_stages<TiledBackward>(device, args, tile_group_norm(device, args.shape, true));
}

}  // namespace ddpm::kernels
