#include "kernels/nn/layer_norm.h"

#include <cmath>

#include "kernels/core/packed.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

#ifdef __CUDA_ARCH__
constexpr int kLanesInAThread = 1;
#else
constexpr int kLanesInAThread = kWarp;
#endif

// Σ term(c)[i] over a token's packs of channels.
template <int V, class Term>
DDPM_BOTH float sum_over_channels(const Warp& warp, int channels, const Term& term) {
  return warp.sum([&](int lane) {
    float sum = 0;
    for (int c = lane * V; c < channels; c += kWarp * V) {
      const Pack<V> terms = term(c);
      for (int i = 0; i < V; ++i) sum += terms[i];
    }
    return sum;
  });
}

template <int V>
DDPM_BOTH Pack<V> standardised(const Pack<V>& x, TokenStatistics of) {
  return pack_of<V>([&](int i) { return (x[i] - of.mean) * of.inverse_sigma; });
}

// V values from `c` on, or `absent` for each. Columns of a matrix need not be aligned.
template <int V>
DDPM_BOTH Pack<V> values_or(const float* row, int c, float absent) {
  if (row == nullptr) return pack_of<V>([&](int) { return absent; });
  const float* from = row + c;  // or each value gets an address of its own
  return pack_of<V>([&](int i) { return from[i]; });
}

// One warp takes one token. It reads the token three times, the last two from the cache.
template <int V>
struct LayerNormBody : LayerNorm {
  bool packable() const { return channels % V == 0; }
  void run(Device& device) const { for_each_warp(device, rows(), *this); }

  DDPM_BOTH void operator()(const Warp& warp) const {
    const int64_t row = warp.index * channels;
    const int image = static_cast<int>(warp.index) / tokens;
    const auto xs = [&](int c) { return load<V>(x, row + c); };
    const float mean = sum_over_channels<V>(warp, channels, xs) / channels;
    // About the mean: E[x²] − μ² would cancel when a token lies far from zero.
    const float squares = sum_over_channels<V>(warp, channels, [&](int c) {
      const Pack<V> centred = standardised(xs(c), {mean, 1});
      return pack_of<V>([&](int i) { return centred[i] * centred[i]; });
    });
    const TokenStatistics own = {mean, 1 / sqrtf(squares / channels + epsilon)};
    warp.each_lane([&](int lane) {
      if (lane == 0) statistics[warp.index] = own;
      for (int c = lane * V; c < channels; c += kWarp * V) {
        const Pack<V> x_hat = standardised(xs(c), own);
        const Pack<V> gamma = values_or<V>(modulation.gamma, c, 1);
        const Pack<V> beta = values_or<V>(modulation.beta, c, 0);
        const Pack<V> scale = values_or<V>(modulation.scale.row(image), c, 0);
        const Pack<V> offset = values_or<V>(modulation.offset.row(image), c, 0);
        store(y, row + c, pack_of<V>([&](int i) {
                return (gamma[i] * x_hat[i] + beta[i]) * (1 + scale[i]) + offset[i];
              }));
      }
    });
  }
};

template <int V>
struct LayerNormBackwardBody : LayerNormBackward {
  bool packable() const { return channels % V == 0; }
  void run(Device& device) const { for_each_warp(device, rows(), *this); }

  DDPM_BOTH void operator()(const Warp& warp) const {
    const int64_t row = warp.index * channels;
    const int image = static_cast<int>(warp.index) / tokens;
    const TokenStatistics own = statistics[warp.index];
    const float* scales = modulation.scale.row(image);
    const auto x_hats = [&](int c) { return standardised(load<V>(x, row + c), own); };
    const auto gs = [&](int c) {
      const Pack<V> dys = load<V>(dy, row + c), scale = values_or<V>(scales, c, 0);
      const Pack<V> g = pack_of<V>([&](int i) { return dys[i] + dys[i] * scale[i]; });
      if (modulation.gamma == nullptr) return g;
      const Pack<V> gamma = values_or<V>(modulation.gamma, c, 1);
      return pack_of<V>([&](int i) { return g[i] * gamma[i]; });
    };
    // One pass gives both sums. The second waits, which on the CPU takes a place for each lane.
    float products[kLanesInAThread];
    const float sum_g = warp.sum([&](int lane) {
      float plain = 0, weighted = 0;
      for (int c = lane * V; c < channels; c += kWarp * V) {
        const Pack<V> g = gs(c), x_hat = x_hats(c);
        for (int i = 0; i < V; ++i) {
          plain += g[i];
          weighted += g[i] * x_hat[i];
        }
      }
      products[lane % kLanesInAThread] = weighted;
      return plain;
    });
    const float sum_g_x_hat = warp.sum([&](int lane) { return products[lane % kLanesInAThread]; });
    const float mean_g = sum_g / channels, mean_g_x_hat = sum_g_x_hat / channels;
    warp.each_lane([&](int lane) {
      for (int c = lane * V; c < channels; c += kWarp * V) {
        const Pack<V> g = gs(c), x_hat = x_hats(c);
        const Pack<V> added = addend.data ? load<V>(addend, row + c) : Pack<V>{};
        store(dx, row + c, pack_of<V>([&](int i) {
                return (g[i] - mean_g - x_hat[i] * mean_g_x_hat) * own.inverse_sigma + added[i];
              }));
      }
    });
  }
};

template <int V>
struct GatedResidualBody : GatedResidual {
  bool packable() const { return channels % V == 0; }
  void run(Device& device) const { for_each(device, rows() * channels / V, *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    const auto at = static_cast<uint32_t>(pack * V);
    const Pack<V> gates = values_or<V>(gate.row(at / channels / tokens), at % channels, 0);
    const Pack<V> xs = x.data ? load<V>(x, at) : Pack<V>{}, branches = load<V>(branch, at);
    store(y, at, pack_of<V>([&](int i) { return xs[i] + gates[i] * branches[i]; }));
  }
};

// A block takes one image's strip of kPacks packs. Its threads are kPacks wide, and as deep along
// the tokens as their number allows.
template <int V>
struct ModulationBackwardBody : ModulationBackward {
  static constexpr int kPacks = 8, kWidth = kPacks * V;

  bool packable() const { return channels % V == 0; }
  DDPM_BOTH int strips() const { return ceil_div(channels, kWidth); }
  void run(Device& device) const {
    const int threads = device.tuning.for_gpu ? 256 : kPacks;
    for_each_block(device, {int64_t{batch} * strips(), threads, 2 * sizeof(float) * threads * V},
                   *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const int image = static_cast<int>(block.index) / strips();
    const int first = static_cast<int>(block.index) % strips() * kWidth;
    const int depth = block.threads / kPacks;
    auto* plain_sums = reinterpret_cast<float*>(block.shared);  // [depth, kWidth]
    float* weighted_sums = plain_sums + depth * kWidth;

    block.phase([&](int thread) {
      const int c = first + thread % kPacks * V;
      Pack<V> plain{}, weighted{};
      for (int token = thread / kPacks; token < tokens && c < channels; token += depth) {
        const int64_t row = int64_t{image} * tokens + token;
        const Pack<V> dys = load<V>(dy, row * channels + c);
        const Pack<V> x_hat = standardised(load<V>(x, row * channels + c),
                                           statistics ? statistics[row] : TokenStatistics{0, 1});
        plain = pack_of<V>([&](int i) { return plain[i] + dys[i]; });
        weighted = pack_of<V>([&](int i) { return weighted[i] + dys[i] * x_hat[i]; });
      }
      store(plain_sums + thread * V, plain);
      store(weighted_sums + thread * V, weighted);
    });
    block.phase([&](int thread) {
      for (int c = thread; c < kWidth && first + c < channels; c += block.threads) {
        float plain = 0, weighted = 0;
        for (int d = 0; d < depth; ++d) {
          plain += plain_sums[d * kWidth + c];
          weighted += weighted_sums[d * kWidth + c];
        }
        write(image, first + c, plain, weighted);
      }
    });
  }
};

}  // namespace

constinit const Kernel<LayerNorm> layer_norm =
    with_rows(packed_kernel<LayerNorm, LayerNormBody>("layer_norm"), by_rows);
constinit const Kernel<LayerNormBackward> layer_norm_backward = with_rows(
    packed_kernel<LayerNormBackward, LayerNormBackwardBody>("layer_norm_backward"), by_rows);
constinit const Kernel<GatedResidual> gated_residual =
    with_rows(packed_kernel<GatedResidual, GatedResidualBody>("gated_residual"), by_rows);
constinit const Kernel<ModulationBackward> modulation_backward = with_rows(
    packed_kernel<ModulationBackward, ModulationBackwardBody>("modulation_backward"), by_rows);

}  // namespace ddpm::kernels
