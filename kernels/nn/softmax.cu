#include "kernels/nn/softmax.h"

#include <cfloat>

#include "kernels/core/math.h"
#include "kernels/core/packed.h"
#include "kernels/cpu/tasks.h"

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

// A CPU's vectors want neighbouring values, where a warp's lanes take turns.
void softmax_by_rows(Device& device, const Softmax& args) {
  cpu::for_each_task(device.threads, args.rows, [&](int64_t row, int /*worker*/) {
    const int columns = args.columns;
    const float* scores = args.scores + row * columns;
    float* out = args.probabilities.as<float>() + row * columns;
    float largest = -FLT_MAX, total = 0;
#pragma omp simd reduction(max : largest)
    for (int c = 0; c < columns; ++c) largest = scores[c] > largest ? scores[c] : largest;
#pragma omp simd reduction(+ : total)
    for (int c = 0; c < columns; ++c) total += out[c] = fast_exp(scores[c] - largest);
    const float factor = 1 / total;
    for (int c = 0; c < columns; ++c) out[c] *= factor;
  });
}

bool rows_serve(const Device& device, const Softmax& args) {
  return !device.tuning.for_gpu && args.probabilities.type == DType::f32;
}

}  // namespace

constinit const Kernel<Softmax> softmax =
    packed_kernel<Softmax, SoftmaxBody, kSoftmaxPack>("softmax").preferring(
        {"rows", softmax_by_rows, rows_serve});
constinit const Kernel<SoftmaxBackward> softmax_backward =
    packed_kernel<SoftmaxBackward, SoftmaxBackwardBody, kSoftmaxPack>("softmax_backward");

}  // namespace ddpm::kernels
