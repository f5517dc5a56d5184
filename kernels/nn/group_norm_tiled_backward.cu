// GroupNorm's backward pass in one reading of x and dy. See group_norm_tiling.h for the geometry.
//
// Whatever is the same for all of a channel's pixels is worked out once, which leaves for each
// value
//
//   z = a·(x − center) + bias        dz = dy·dropout·SiLU′(z)        dx = a·dz + b·x + c + addends
#include "kernels/core/math.h"
#include "kernels/nn/group_norm_tiling.h"

namespace ddpm::kernels {
namespace {

enum BackwardCoefficient { kCenter, kPerDz, kBias, kPerX, kConstant };

// Of the 16-bit types. Rounding to bf16 in software takes a few more registers.
template <class T>
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kConvertsInHardware = std::is_same_v<T, f16>;
#else
constexpr bool kConvertsInHardware = sizeof(T) == 2;
#endif

template <class T, Stage kStage>
struct TiledBackward : GroupNormBackward {
  static constexpr bool kKept = kStage == Stage::whole;
  static constexpr int kResidentThreads = kKept && kConvertsInHardware<T> ? 768 : 512;
  Tiling tiling;

  // Where one thread's eight channels lie, at the image's first pixel.
  struct Column {
    int c, channel, stride;
    int64_t at;  // in its source
    const T *x, *dy;
    const uint8_t* mask;
  };

  // Of one pixel.
  struct Inputs {
    Stored<T, kPack> x, dy;
    uint32_t kept_bits;
  };

  DDPM_BOTH void operator()(const Block& block) const {
    const Tile tile(block, shape, tiling);
    block.phase([&](int thread) { prepare(tile, thread); });
    if constexpr (kStage != Stage::finish_chunks) {
      block.phase([&](int thread) { sum_pixels(tile, thread); });
    }
    tile.collect_sums<kStage>(workspace);
    if constexpr (kStage != Stage::sum_chunks) {
      tile.each_channel([&](int c) { find_coefficients(tile, c); });
      block.phase([&](int thread) { write_pixels(tile, thread); });
      tile.fold_thread_sums(1);
      tile.each_channel([&](int c) {
        const int channel = tile.first_channel + c, row = tile.image * tiling.chunks + tile.chunk;
        dx_sums[shape.source_of(channel)][shape.in_source(row, channel)] = tile.over_threads(0, c);
      });
    }
  }

  DDPM_BOTH Column column_of(const Tile& tile, int thread) const {
    const int c = tile.channel_of(thread), channel = tile.first_channel + c;
    const int64_t at = shape.in_source(tile.first_row(), channel);
    return {c,
            channel,
            shape.width_at(channel),
            at,
            static_cast<const T*>(x[shape.source_of(channel)]) + at,
            static_cast<const T*>(dy) + tile.first_row() * shape.channels + channel,
            mask ? mask + shape.mask_at(tile.image, channel) : nullptr};
  }

  // The tile keeps x (0) and dy (1), which becomes dz: SiLU′ is computed once.
  DDPM_BOTH T* kept(const Tile& tile, int which, int pixel, const Column& own) const {
    return tile.kept<T>() + (which * shape.pixels + pixel) * tiling.slab + own.c;
  }

  // The channels' own numbers arrive while the tile does.
  DDPM_BOTH void prepare(const Tile& tile, int thread) const {
    if constexpr (kKept) {
      const Column own = column_of(tile, thread);
      tile.start_copies(thread, kept(tile, 0, 0, own), own.x, own.stride);
      tile.start_copies(thread, kept(tile, 1, 0, own), own.dy, shape.channels);
    }
    DDPM_STAY_A_LOOP
    for (int c = thread; c < tiling.slab; c += tile.block.threads) {
      const int channel = tile.first_channel + c;
      const ChannelStatistics& own = statistics[int64_t{tile.image} * shape.channels + channel];
      tile.coefficients(kCenter)[c] = own.center;
      tile.coefficients(kPerDz)[c] = gain(tile.image, channel) * own.inverse_sigma;
      tile.coefficients(kBias)[c] = bias(tile.image, channel);
      tile.coefficients(kPerX)[c] = own.inverse_sigma;  // until `find_coefficients`
    }
    if constexpr (kKept) finish_copies();
  }

  DDPM_BOTH Inputs read(const Column& own, int p) const {
    Inputs in{};
    if (mask) in.kept_bits = own.mask[p];
    if constexpr (!kKept) {
      in.x = fetch<kPack>(own.x + p * own.stride);
      in.dy = fetch<kPack>(own.dy + p * shape.channels);
    }
    return in;
  }

  struct Slope {
    Pack<kPack> center, a, bias;

    DDPM_BOTH Slope(const Tile& tile, int c)
        : center(load<kPack>(tile.coefficients(kCenter) + c)),
          a(load<kPack>(tile.coefficients(kPerDz) + c)),
          bias(load<kPack>(tile.coefficients(kBias) + c)) {}
  };

  DDPM_BOTH static Pack<kPack> centered(const Slope& slope, const Pack<kPack>& xs) {
    return pack_of<kPack>([&](int i) { return xs[i] - slope.center[i]; });
  }

  // Without dropout's factor for what it keeps, which the sums and `a` take instead.
  DDPM_BOTH Pack<kPack> dz_of(const Slope& slope, const Pack<kPack>& from_center, Pack<kPack> d,
                              uint32_t kept_bits) const {
    if (silu) {
      d = pack_of<kPack>(
          [&](int i) { return d[i] * silu_slope(slope.a[i] * from_center[i] + slope.bias[i]); });
    }
    if (mask) d = pack_of<kPack>([&](int i) { return (kept_bits >> i & 1U) != 0 ? d[i] : 0; });
    return d;
  }

  // Σ dz and Σ dz·x̂
  DDPM_BOTH void sum_pixels(const Tile& tile, int thread) const {
    const Column own = column_of(tile, thread);
    const Slope slope(tile, own.c);
    const float kept_factor = dropout.kept_factor();
    Pack<kPack> sum_dz{}, sum_dz_x{};
    tile.each_pixel<kKept ? 4 : 4 / sizeof(T)>(
        thread, [&](int p) { return read(own, p); },
        [&](int p, const Inputs& in) {
          const Pack<kPack> xs =
              centered(slope, kKept ? load<kPack>(kept(tile, 0, p, own)) : widen(in.x));
          const Pack<kPack> dys = kKept ? load<kPack>(kept(tile, 1, p, own)) : widen(in.dy);
          const Pack<kPack> dz = dz_of(slope, xs, dys, in.kept_bits);
          if constexpr (kKept) store(kept(tile, 1, p, own), dz);
          DDPM_UNROLL
          for (int i = 0; i < kPack; ++i) {
            sum_dz[i] += dz[i];
            sum_dz_x[i] += dz[i] * xs[i];
          }
        });
    const Pack<kPack> inverse_sigma = load<kPack>(tile.coefficients(kPerX) + own.c);
    store(tile.thread_sums(0) + thread * kPack,
          pack_of<kPack>([&](int i) { return sum_dz[i] * kept_factor; }));
    store(tile.thread_sums(1) + thread * kPack,
          pack_of<kPack>([&](int i) { return sum_dz_x[i] * kept_factor * inverse_sigma[i]; }));
  }

  DDPM_BOTH void find_coefficients(const Tile& tile, int c) const {
    // ⟨gain·dz⟩ and ⟨gain·dz·x̂⟩, each times inverse_sigma, which a group's channels share.
    const int width = shape.group_width(), first = c / width * width;
    float mean = 0, weighted = 0;
    DDPM_LOADS_AHEAD
    for (int other = first; other < first + width; ++other) {
      mean += tile.coefficients(kPerDz)[other] * tile.channel_sums(0)[other];
      weighted += tile.coefficients(kPerDz)[other] * tile.channel_sums(1)[other];
    }
    const float share = 1 / (static_cast<float>(width) * shape.pixels);
    mean *= share;
    weighted *= share;
    const float inverse_sigma = tile.coefficients(kPerX)[c], per_x = -weighted * inverse_sigma;
    tile.coefficients(kPerX)[c] = per_x;
    tile.coefficients(kConstant)[c] = -mean - per_x * tile.coefficients(kCenter)[c];
    if (tile.chunk != 0) return;
    write_channel_gradients(tile.image, tile.first_channel + c, tile.channel_sums(0)[c],
                            tile.channel_sums(1)[c], mean / inverse_sigma,
                            weighted / inverse_sigma);
  }

  DDPM_BOTH void write_pixels(const Tile& tile, int thread) const {
    const Column own = column_of(tile, thread);
    const void* const(&others)[2] = addends[shape.source_of(own.channel)];
    if (others[1]) return write_with<2>(tile, thread, own);
    if (others[0]) return write_with<1>(tile, thread, own);
    write_with<0>(tile, thread, own);
  }

  template <int kAddends>
  DDPM_BOTH void write_with(const Tile& tile, int thread, const Column& own) const {
    struct Ahead {
      Inputs inputs;
      Stored<T, kPack> others[2];
    };
    const int source = shape.source_of(own.channel);
    T* to = static_cast<T*>(dx[source]) + own.at;
    const Slope slope(tile, own.c);
    const Pack<kPack> b = load<kPack>(tile.coefficients(kPerX) + own.c);
    const Pack<kPack> c = load<kPack>(tile.coefficients(kConstant) + own.c);
    const float kept_factor = dropout.kept_factor();
    const Pack<kPack> a = pack_of<kPack>([&](int i) { return slope.a[i] * kept_factor; });
    const auto read_ahead = [&](int p) {
      Ahead ahead{};
      if constexpr (!kKept) ahead.inputs = read(own, p);
      DDPM_UNROLL_ON_GPU
      for (int i = 0; i != kAddends; ++i) {
        ahead.others[i] =
            fetch<kPack>(static_cast<const T*>(addends[source][i]) + own.at + p * own.stride);
      }
      return ahead;
    };
    Pack<kPack> sum_dx{};
    constexpr int kAhead = kKept && kAddends > 0 ? (kAddends == 1 ? 8 : 4) / sizeof(T) : 1;
    tile.each_pixel<kAhead>(thread, read_ahead, [&](int p, const Ahead& ahead) {
      const Inputs& in = ahead.inputs;
      const Pack<kPack> xs = kKept ? load<kPack>(kept(tile, 0, p, own)) : widen(in.x);
      const Pack<kPack> dz = kKept ? load<kPack>(kept(tile, 1, p, own))
                                   : dz_of(slope, centered(slope, xs), widen(in.dy), in.kept_bits);
      Pack<kPack> out = pack_of<kPack>([&](int i) { return a[i] * dz[i] + (b[i] * xs[i] + c[i]); });
      DDPM_UNROLL_ON_GPU
      for (int j = 0; j != kAddends; ++j) {
        const Pack<kPack> other = widen(ahead.others[j]);
        out = pack_of<kPack>([&](int i) { return out[i] + other[i]; });
      }
      store(to + p * own.stride, out);
      sum_dx = pack_of<kPack>([&](int i) { return sum_dx[i] + out[i]; });
    });
    store(tile.thread_sums(0) + thread * kPack, sum_dx);
  }
};

}  // namespace

void group_norm_tiled(Device& device, const GroupNormBackward& args, const Tiling& tiling) {
  run_stages<TiledBackward>(device, args, tiling);
}

}  // namespace ddpm::kernels
