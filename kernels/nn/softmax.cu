#include "kernels/nn/softmax.h"

#include <cfloat>

#include "kernels/core/math.h"
#include "kernels/core/packed.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

constexpr int kSoftmaxPack = 4;  // 16 bytes of scores

// One warp takes one row.
template <int V>
struct SoftmaxBody : Softmax {
  bool packable() const { return columns % V == 0; }
  void run(Device& device) const { for_each_warp(device, rows, *this); }

  DDPM_BOTH void operator()(const Warp& warp) const {
    const int64_t row = warp.index * columns;
    const float largest = warp.maximum([&](int lane) {
      float most = -FLT_MAX;
      for (int c = lane * V; c < columns; c += kWarp * V) {
        const Pack<V> s = load<V>(scores + row + c);
        for (int i = 0; i < V; ++i) most = greater(most, s[i]);
      }
      return most;
    });
    const auto powers = [&](int c, float factor) {
      const Pack<V> s = load<V>(scores + row + c);
      return pack_of<V>([&](int i) { return factor * fast_exp(s[i] - largest); });
    };
    const float total = warp.sum([&](int lane) {
      float sum = 0;
      for (int c = lane * V; c < columns; c += kWarp * V) {
        const Pack<V> e = powers(c, 1);
        for (int i = 0; i < V; ++i) sum += e[i];
      }
      return sum;
    });
    warp.each_lane([&](int lane) {
      for (int c = lane * V; c < columns; c += kWarp * V) {
        store(probabilities, row + c, powers(c, 1 / total));
      }
    });
  }
};

template <int V>
struct SoftmaxBackwardBody : SoftmaxBackward {
  bool packable() const { return columns % V == 0; }
  void run(Device& device) const { for_each_warp(device, rows, *this); }

  DDPM_BOTH void operator()(const Warp& warp) const {
    const int64_t row = warp.index * columns;
    const float expected = warp.sum([&](int lane) {
      float sum = 0;
      for (int c = lane * V; c < columns; c += kWarp * V) {
        const Pack<V> p = load<V>(probabilities, row + c), dp = load<V>(d_probabilities + row + c);
        for (int i = 0; i < V; ++i) sum += p[i] * dp[i];
      }
      return sum;
    });
    warp.each_lane([&](int lane) {
      for (int c = lane * V; c < columns; c += kWarp * V) {
        const Pack<V> p = load<V>(probabilities, row + c), dp = load<V>(d_probabilities + row + c);
        store(d_scores, row + c, pack_of<V>([&](int i) { return p[i] * (dp[i] - expected); }));
      }
    });
  }
};

}  // namespace

constinit const Kernel<Softmax> softmax =
    with_rows(packed_kernel<Softmax, SoftmaxBody, kSoftmaxPack>("softmax"), by_rows);
constinit const Kernel<SoftmaxBackward> softmax_backward = with_rows(
    packed_kernel<SoftmaxBackward, SoftmaxBackwardBody, kSoftmaxPack>("softmax_backward"), by_rows);

}  // namespace ddpm::kernels
