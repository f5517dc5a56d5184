#include "kernels/nn/resample.h"

#include "kernels/core/packed.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

// One thread takes a pack of the smaller map and its four counterparts in the larger.
template <int V>
struct ResampleBody : Resample {
  bool packable() const { return channels % V == 0; }
  int64_t packs() const { return rows * width * channels / V; }

  DDPM_BOTH int64_t larger_index(int64_t pack, int corner) const {
    const auto at = static_cast<uint32_t>(pack * V);
    const uint32_t pixel = at / channels, row = pixel / width, column = pixel % width;
    const int64_t large_pixel =
        (2 * int64_t{row} + corner / 2) * 2 * width + 2 * column + corner % 2;
    return large_pixel * channels + at % channels;
  }
};

template <int V>
struct UpsampleBody : ResampleBody<V> {
  UpsampleBody(const Resample& args) : ResampleBody<V>{args} {}
  void run(Device& device) const { for_each(device, this->packs(), *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    const Pack<V> xs = load<V>(this->x, pack * V);
    const Pack<V> scaled = pack_of<V>([&](int i) { return this->scale * xs[i]; });
    for (int corner = 0; corner < 4; ++corner) {
      store(this->out, this->larger_index(pack, corner), scaled);
    }
  }
};

template <int V>
struct DownsampleBody : ResampleBody<V> {
  DownsampleBody(const Resample& args) : ResampleBody<V>{args} {}
  void run(Device& device) const { for_each(device, this->packs(), *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    Pack<V> sum{};
    for (int corner = 0; corner < 4; ++corner) {
      const Pack<V> xs = load<V>(this->x, this->larger_index(pack, corner));
      sum = pack_of<V>([&](int i) { return sum[i] + this->scale * xs[i]; });
    }
    store(this->out, pack * V, sum);
  }
};

// One thread takes every tap of one pair of channels.
template <bool kFold>
struct FoldBody : FoldFilter {
  static void run(Device& device, const FoldFilter& args) {
    for_each(device, int64_t{args.out_channels} * args.in_channels, FoldBody{args});
  }

  DDPM_BOTH static bool meet(int a, int r) { return a + r == 2 || a + r == 3; }

  DDPM_BOTH void operator()(int64_t pair) const {
    // Neighbouring threads are neighbours in what is written.
    const int64_t k = kFold ? pair % out_channels : pair / in_channels;
    const int64_t c = kFold ? pair / out_channels : pair % in_channels;
    const auto in_filter = [&](int tap) { return (k * 9 + tap) * in_channels + c; };
    const auto in_folded = [&](int tap) { return (c * 16 + tap) * out_channels + k; };
    constexpr int kFromSide = kFold ? 3 : 4, kToSide = kFold ? 4 : 3;

    const auto taps = pack_of<kFromSide * kFromSide>(
        [&](int tap) { return load<1>(from, kFold ? in_filter(tap) : in_folded(tap))[0]; });
    DDPM_UNROLL
    for (int tap = 0; tap < kToSide * kToSide; ++tap) {
      const int64_t at = kFold ? in_folded(tap) : in_filter(tap);
      float sum = accumulate ? to.as<float>()[at] : 0;
      for (int source = 0; source < kFromSide * kFromSide; ++source) {
        if (meet(tap / kToSide, source / kFromSide) && meet(tap % kToSide, source % kFromSide)) {
          sum += taps[source];
        }
      }
      store(to, at, Pack<1>{sum});
    }
  }
};

}  // namespace

constinit const Kernel<Resample> upsample =
    with_rows(packed_kernel<Resample, UpsampleBody>("upsample"), upsample_by_rows);
constinit const Kernel<Resample> downsample =
    with_rows(packed_kernel<Resample, DownsampleBody>("downsample"), downsample_by_rows);
constinit const Kernel<FoldFilter> fold_filter = {"fold_filter",
                                                  {{{"plain", FoldBody<true>::run}}}};
constinit const Kernel<FoldFilter> unfold_filter = {"unfold_filter",
                                                    {{{"plain", FoldBody<false>::run}}}};

}  // namespace ddpm::kernels
