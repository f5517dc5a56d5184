#include "kernels/diffusion/eps_mse.h"

#include "kernels/core/packed.h"

namespace ddpm::kernels {
namespace {

template <int V>
struct EpsMseBody : EpsMse {
  DDPM_BOTH int chunks() const { return ceil_div(values, kLossChunk); }
  bool packable() const { return values % V == 0; }
  void run(Device& device) const {
    for_each_block(device, {int64_t{batch} * chunks(), 128}, *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const int64_t image = block.index / chunks();
    const int begin = static_cast<int>(block.index % chunks()) * kLossChunk;
    const int end = lesser(begin + kLossChunk, values);
    const float weight = weights ? weights[t[image]] : 1;
    const float squares = block.sum([&](int thread) {
      float sum = 0;
      for (int e = begin + thread * V; e < end; e += block.threads * V) {
        const int64_t at = image * values + e;
        const Pack<V> guess = load<V>(prediction, at), truth = load<V>(target + at);
        const Pack<V> error = pack_of<V>([&](int i) { return guess[i] - truth[i]; });
        for (int i = 0; i < V; ++i) sum += error[i] * error[i];
        if (!gradient.data) continue;
        store(gradient, at, pack_of<V>([&](int i) { return 2 * scale * weight * error[i]; }));
      }
      return sum;
    });
    block.phase([&](int thread) {
      if (thread == 0) sums[block.index] = weight * squares;
    });
  }
};

}  // namespace

constinit const Kernel<EpsMse> eps_mse =
    packed_kernel<EpsMse, EpsMseBody>("eps_mse").followed_by(simple_variant<EpsMse>(run_simple));

}  // namespace ddpm::kernels
